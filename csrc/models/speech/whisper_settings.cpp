#include "models/speech/whisper_settings.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <ranges>

namespace attnops::models::detail {
namespace {

using TokensByName = std::map<std::string, int64_t>;

/// A checkpoint may give its language by its name in English.
constexpr std::string_view kCodesByName =
    ",afrikaans=af,albanian=sq,amharic=am,arabic=ar,armenian=hy,assamese=as,azerbaijani=az,"
    "bashkir=ba,basque=eu,belarusian=be,bengali=bn,bosnian=bs,breton=br,bulgarian=bg,"
    "burmese=my,cantonese=yue,castilian=es,catalan=ca,chinese=zh,croatian=hr,czech=cs,"
    "danish=da,dutch=nl,english=en,estonian=et,faroese=fo,finnish=fi,flemish=nl,french=fr,"
    "galician=gl,georgian=ka,german=de,greek=el,gujarati=gu,haitian=ht,haitian creole=ht,"
    "hausa=ha,hawaiian=haw,hebrew=he,hindi=hi,hungarian=hu,icelandic=is,indonesian=id,"
    "italian=it,japanese=ja,javanese=jw,kannada=kn,kazakh=kk,khmer=km,korean=ko,lao=lo,"
    "latin=la,latvian=lv,letzeburgesch=lb,lingala=ln,lithuanian=lt,luxembourgish=lb,"
    "macedonian=mk,malagasy=mg,malay=ms,malayalam=ml,maltese=mt,mandarin=zh,maori=mi,"
    "marathi=mr,moldavian=ro,moldovan=ro,mongolian=mn,myanmar=my,nepali=ne,norwegian=no,"
    "nynorsk=nn,occitan=oc,panjabi=pa,pashto=ps,persian=fa,polish=pl,portuguese=pt,"
    "punjabi=pa,pushto=ps,romanian=ro,russian=ru,sanskrit=sa,serbian=sr,shona=sn,"
    "sindhi=sd,sinhala=si,sinhalese=si,slovak=sk,slovenian=sl,somali=so,spanish=es,"
    "sundanese=su,swahili=sw,swedish=sv,tagalog=tl,tajik=tg,tamil=ta,tatar=tt,telugu=te,"
    "thai=th,tibetan=bo,turkish=tr,turkmen=tk,ukrainian=uk,urdu=ur,uzbek=uz,valencian=ca,"
    "vietnamese=vi,welsh=cy,yiddish=yi,yoruba=yo,";

/// Such as "en", from that, "<|en|>" or "English".
std::string code_of(const std::string& language) {
  std::string name = language;
  for (char& letter : name) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  if (const size_t at = kCodesByName.find("," + name + "="); at != std::string_view::npos) {
    const std::string_view rest = kCodesByName.substr(at + name.size() + 2);
    return std::string(rest.substr(0, rest.find(',')));
  }
  return name.starts_with("<|") && name.ends_with("|>") ? name.substr(2, name.size() - 4) : name;
}

TokensByName tokens_by_name(const Settings& table, int64_t count) {
  TokensByName tokens;
  for (const std::string& name : table.names()) {
    tokens[code_of(name)] = table.index(name, count);
  }
  return tokens;
}

bool holds(const TokensByName& tokens, const nlohmann::json& token) {
  return std::ranges::any_of(tokens, [&](const auto& entry) { return token == entry.second; });
}

/// The older way to give the prompt: pairs of a position from 1 and a token, or null for a free
/// one.
void read_forced_prompt(const Settings& file, const TokensByName& languages,
                        const TokensByName& tasks, WhisperSettings& settings) {
  settings.task_token.reset();
  int64_t position = 0;
  for (const nlohmann::json& pair : file.value("forced_decoder_ids")) {
    const bool is_next = pair.is_array() && pair.size() == 2 && pair[0] == ++position;
    if (is_next && position == 1 && holds(languages, pair[1])) {
      settings.language_tokens = {pair[1].get<int64_t>()};
    } else if (is_next && position == 2 && holds(tasks, pair[1])) {
      settings.task_token = pair[1].get<int64_t>();
    } else if (!is_next || !(pair[1].is_null() || (pair[1] == settings.no_timestamps_token &&
                                                   (position > 1 || languages.empty())))) {
      file.refuse("forced_decoder_ids",
                  "hold only a language, a task and no timestamps, at the positions from 1 on");
    }
  }
}

/// An old checkpoint names no token of its prompt, and only forces them all.
void read_old_prompt(const Settings& forcing, const Tokenizer& tokenizer, TokensByName& languages,
                     TokensByName& tasks, WhisperSettings& settings) {
  const nlohmann::json& forced = forcing.value("forced_decoder_ids");
  settings.no_timestamps_token = tokenizer.token_of("<|notimestamps|>").value_or(-1);
  const auto is_given = [](const auto& pair) {
    return pair.size() == 2 && pair.back().is_number();
  };
  if (forced.empty() || !std::all_of(forced.begin(), forced.end(), is_given) ||
      forced.back().back() != settings.no_timestamps_token) {
    forcing.refuse("forced_decoder_ids",
                   "hold a whole prompt if there is no no_timestamps_token_id");
  }
  // The languages' tokens follow the start, and the two tasks' follow them.
  const int64_t end = forced.size() > 1 ? tokenizer.token_of("<|transcribe|>").value_or(0) : 0;
  for (int64_t token = settings.start_token + 1; token <= end; ++token) {
    (token + 1 < end ? languages : tasks)[code_of(tokenizer.piece_of(token).value_or(""))] = token;
  }
}

/// As in transformers, a language or a task that is named sets the forced tokens aside.
void read_prompt(const Checkpoint& file, const Tokenizer& tokenizer, const std::string& asked,
                 int64_t count, WhisperSettings& settings) {
  const Settings& generation = file.generation;
  TokensByName languages = tokens_by_name(generation.child("lang_to_id"), count);
  TokensByName tasks = tokens_by_name(generation.child("task_to_id"), count);
  const Settings& forcing = generation.has("forced_decoder_ids") ? generation : file.config;
  if (generation.has("no_timestamps_token_id")) {
    settings.no_timestamps_token = generation.index("no_timestamps_token_id", count);
  } else {
    read_old_prompt(forcing, tokenizer, languages, tasks, settings);
  }
  if (!generation.flag("is_multilingual", !languages.empty())) {
    languages.clear();
  }
  const std::string own = generation.text("language", "");
  const std::string language = code_of(asked.empty() ? own : asked);
  if (!language.empty() && (languages.empty() ? language != "en" : !languages.contains(language))) {
    const std::string rule = fmt::format(
        "be one of this model's ({})",
        languages.empty() ? "en" : fmt::to_string(fmt::join(std::views::keys(languages), " ")));
    if (asked.empty()) {
      generation.refuse("language", rule);
    }
    throw std::invalid_argument(fmt::format("language must {}, got {}", rule, asked));
  }
  for (const auto& [name, token] : languages) {
    if (language.empty() || name == language) {
      settings.language_tokens.push_back(token);
    }
  }
  const std::string task = generation.text("task", "transcribe");
  if (languages.empty() ? task != "transcribe" : !tasks.contains(task)) {
    generation.refuse(generation.has("task") ? "task" : "task_to_id",
                      "name a task that this model has a token for");
  }
  if (!languages.empty()) {
    settings.task_token = tasks.at(task);
  }

  forcing.pass_over("forced_decoder_ids");
  if (language.empty() && !generation.has("task") && !forcing.value("forced_decoder_ids").empty()) {
    read_forced_prompt(forcing, languages, tasks, settings);
  }
}

void read_alignment_heads(const Settings& generation, const nn::EncoderDecoderOptions& options,
                          WhisperSettings& settings) {
  const int64_t layers = options.num_decoder_layers();
  const int64_t heads = options.layer().num_heads();
  const Tokens listed = generation.indices("alignment_heads", INT32_MAX);
  for (size_t n = 0; n + 1 < listed.size(); n += 2) {
    // Distilled models keep their teacher's list.
    if (listed[n] < layers && listed[n + 1] < heads) {
      settings.alignment_heads.emplace_back(listed[n], listed[n + 1]);
    }
  }
  if (settings.alignment_heads.empty()) {
    for (int64_t n = layers / 2 * heads; n < layers * heads; ++n) {
      settings.alignment_heads.emplace_back(n / heads, n % heads);
    }
  }
}

}  // namespace

WhisperSettings read_whisper_settings(const Checkpoint& file, const Tokenizer& tokenizer,
                                      const std::string& language,
                                      const nn::EncoderDecoderOptions& options) {
  const Settings& generation = file.generation;
  const int64_t count = options.target_vocab_size();
  WhisperSettings settings;
  settings.start_token = generation.index("decoder_start_token_id", count);
  const Tokens ends = generation.indices("eos_token_id", count);
  if (ends.size() != 1) {
    generation.refuse("eos_token_id", "be one token");
  }
  settings.end_token = ends[0];
  settings.suppressed = generation.indices("suppress_tokens", count);
  settings.suppressed_at_first = generation.indices("begin_suppress_tokens", count);
  read_prompt(file, tokenizer, language, count, settings);

  const int64_t times = options.max_source_length().value_or(0) + 1;
  settings.timestamps = settings.first_timestamp() + times <= count ? times : 0;
  settings.latest_first_timestamp = generation.has("max_initial_timestamp_index")
                                        ? generation.count("max_initial_timestamp_index")
                                        : times;
  settings.always_has_timestamps = generation.flag("return_timestamps", false);
  if (settings.always_has_timestamps && settings.timestamps == 0) {
    generation.refuse("return_timestamps", "be false for a model that has no tokens for times");
  }
  // No window is heard after the text of another.
  generation.allow_only("condition_on_prev_tokens", {"false"});
  generation.pass_over("prev_sot_token_id");
  read_alignment_heads(generation, options, settings);
  return settings;
}

}  // namespace attnops::models::detail
