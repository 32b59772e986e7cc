// Builds a folder's steps: those of tokenizer.json, or those of the class that transformers picks.
#include <fmt/format.h>

#include <filesystem>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "models/files.h"
#include "models/tokenizers/folder.h"
#include "models/tokenizers/pipeline.h"

namespace attnops::models::detail {
namespace {

/// The last five are not used here. They are kept for a folder that is saved.
constexpr std::array kTokenizerFiles{"spiece.model",
                                     "tokenizer.json",
                                     "tokenizer_config.json",
                                     "special_tokens_map.json",
                                     "added_tokens.json",
                                     "chat_template.jinja",
                                     "vocab.json",
                                     "vocab.txt",
                                     "merges.txt",
                                     "tokenizer.model",
                                     "normalizer.json"};

constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*)"
    R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// Older files do not name it.
std::string model_type_of(const Settings& model) {
  const char* by_settings = model.mentions("max_input_chars_per_word") ? "WordPiece" : "Unigram";
  return model.text("type", model.mentions("merges") ? "BPE" : by_settings);
}

/// The file's model, of which the folder's class takes the vocabulary.
Settings model_for_class(const TokenizerFolder& folder, const std::string& type) {
  Settings model = folder.file.child("model");
  if (model_type_of(model) != type) {
    model.refuse("type", fmt::format("be {} for the folder's tokenizer_class or model_type", type));
  }
  return model;
}

std::unique_ptr<WordModel> read_word_model(const Settings& model) {
  const std::string type = model_type_of(model);
  if (type == "BPE") {
    model.allow_only("dropout", {"0"});
    model.allow_only("continuing_subword_prefix", {R"("")"});
    model.allow_only("end_of_word_suffix", {R"("")"});
    return read_byte_pairs(
        model,
        {.unknown = model.has("unk_token") ? std::optional(model.text("unk_token")) : std::nullopt,
         .fuses_unknowns = model.flag("fuse_unk", false),
         .falls_back_to_bytes = model.flag("byte_fallback", false),
         .takes_whole_words = model.flag("ignore_merges", false)});
  }
  if (type == "WordPiece") {
    return read_word_pieces(model,
                            {.unknown = model.text("unk_token"),
                             .continuation = model.text("continuing_subword_prefix", "##"),
                             .most_characters = model.size("max_input_chars_per_word", 100)});
  }
  if (type != "Unigram") {
    model.refuse("type", "be BPE, Unigram or WordPiece");
  }
  return read_unigram(
      model, {.unknown = model.has("unk_id")
                             ? std::optional(model.index("unk_id", Vocabulary::kMostTokens))
                             : std::nullopt,
              .falls_back_to_bytes = model.flag("byte_fallback", false)});
}

void build_as_in_file(const Settings& file, Pipeline& steps) {
  if (file.has("normalizer")) {
    read_normalizers(file.child("normalizer"), steps.normalizers);
  }
  if (file.has("pre_tokenizer")) {
    read_pre_tokenizers(file.child("pre_tokenizer"), !steps.normalizers.empty(),
                        steps.pre_tokenizers);
  }
  const Settings model = file.child("model");
  steps.model = read_word_model(model);
  model.refuse_unread();
  if (file.has("decoder")) {
    steps.decoding = read_decoding(file.child("decoder"));
  }
}

void build_bert(const TokenizerFolder& folder, Pipeline& steps) {
  const bool lowercases = folder.config.flag("do_lower_case", true);
  steps.normalizers = {
      bert_normalizer({.drops_controls = true,
                       .isolates_chinese = folder.config.flag("tokenize_chinese_chars", true),
                       .strips_accents = folder.config.flag("strip_accents", lowercases),
                       .lowercases = lowercases})};
  steps.pre_tokenizers = {split_as_bert()};
  steps.model = read_word_pieces(model_for_class(folder, "WordPiece"),
                                 {.unknown = folder.named_token("unk_token").text});
  steps.decoding = {.kind = Decoding::Kind::kWordPiece, .mark = "##", .tidies_pieces = true};
}

void build_byte_level(const TokenizerFolder& folder, Pipeline& steps) {
  const bool is_qwen = folder.kind == TokenizerClass::kQwen2;
  if (is_qwen) {
    steps.normalizers = {normal_form({.is_composed = true, .is_compatible = false})};
    steps.pre_tokenizers = {split_at_matches(kQwen2Words)};
  }
  steps.pre_tokenizers.push_back(
      byte_level(folder.config.flag("add_prefix_space", false), /*splits=*/!is_qwen));
  steps.model = read_byte_pairs(model_for_class(folder, "BPE"), {});
  steps.decoding = {.kind = Decoding::Kind::kByteLevel};
}

void build_llama(const TokenizerFolder& folder, Pipeline& steps) {
  const bool adds_space = folder.config.flag("add_prefix_space", true);
  const Prepend prepend = folder.config.flag("legacy", false) ? Prepend::kAlways : Prepend::kFirst;
  steps.pre_tokenizers = {
      mark_spaces(kSpaceMark, adds_space ? prepend : Prepend::kNever, /*splits=*/false)};
  steps.model = read_byte_pairs(model_for_class(folder, "BPE"), {.falls_back_to_bytes = true});
  steps.decoding = {.kind = Decoding::Kind::kJoined,
                    .mark = std::string(kSpaceMark),
                    .has_byte_pieces = true,
                    .drops_first_space = adds_space};
}

/// T5 and XLM-RoBERTa.
void build_unigram(const TokenizerFolder& folder, Pipeline& steps) {
  const bool is_t5 = folder.kind == TokenizerClass::kT5;
  const bool adds_space = is_t5 || folder.config.flag("add_prefix_space", true);
  steps.decoding = {.kind = Decoding::Kind::kMetaspace,
                    .mark = std::string(kSpaceMark),
                    .drops_first_space = adds_space};
  if (const auto found = steps.files.find("spiece.model"); is_t5 && found != steps.files.end()) {
    steps.model =
        read_sentence_pieces(folder.path + "/spiece.model", found->second, steps.vocab_size);
    return;
  }
  const Settings normalizer = folder.file.child("normalizer");
  std::vector<Settings> candidates = normalizer.children("normalizers");
  candidates.push_back(normalizer);
  for (const Settings& step : candidates) {
    if (steps.normalizers.empty() && step.text("type", "") == "Precompiled") {
      steps.normalizers = {read_character_map(step)};
    }
  }
  steps.pre_tokenizers = {
      split_at_spaces(),
      mark_spaces(kSpaceMark, adds_space ? Prepend::kAlways : Prepend::kNever, /*splits=*/true)};
  steps.model = read_unigram(model_for_class(folder, "Unigram"), {.unknown = is_t5 ? 2 : 3});
}

Surroundings read_surroundings(const TokenizerFolder& folder, const Pipeline& steps) {
  Surroundings surroundings;
  const auto add = [&](Tokens& side, const std::string& piece, const std::string& fault) {
    if (const auto token = steps.token_of(piece)) {
      side.push_back(*token);
    } else {
      surroundings.fault = fmt::format("{}/tokenizer_config.json: {}", folder.path, fault);
    }
  };
  const auto add_named = [&](Tokens& side, const std::string& role) {
    add(side, folder.named_token(role).text, role + " must be a token, got none");
  };
  const auto add_whisper_s = [&](const std::string& setting, const std::string& name) {
    add(surroundings.before, fmt::format("<|{}|>", lowercase(name)),
        fmt::format("{} must be the name inside one of Whisper's tokens, got {}", setting, name));
  };
  switch (folder.kind) {
    case TokenizerClass::kBert:
    case TokenizerClass::kRoberta:
      add_named(surroundings.before, "cls_token");
      add_named(surroundings.after, "sep_token");
      break;
    case TokenizerClass::kXlmRoberta:
      add_named(surroundings.before, "bos_token");
      add_named(surroundings.after, "eos_token");
      break;
    case TokenizerClass::kT5:
      add_named(surroundings.after, "eos_token");
      break;
    case TokenizerClass::kWhisper:
      add_whisper_s("the start", "startoftranscript");
      for (const char* setting : {"language", "task"}) {
        if (folder.config.has(setting)) {
          add_whisper_s(setting, folder.config.text(setting));
        }
      }
      if (!folder.config.flag("predict_timestamps", false)) {
        add_whisper_s("the mode", "notimestamps");
      }
      add_named(surroundings.after, "eos_token");
      break;
    default:
      // Beside a tokenizer.json, transformers discards add_bos_token and add_eos_token.
      if (folder.file.has("post_processor")) {
        read_post_processor(folder.file.child("post_processor"), surroundings);
      }
  }
  return surroundings;
}

}  // namespace

void read_pipeline(Pipeline& pipeline) {
  for (const char* name : kTokenizerFiles) {
    if (const std::string path = pipeline.folder + "/" + name; std::filesystem::exists(path)) {
      pipeline.files[name] = read_file(path);
    }
  }
  const TokenizerFolder folder(pipeline.folder);
  const bool is_spiece =
      folder.kind == TokenizerClass::kT5 && pipeline.files.contains("spiece.model");
  if (!is_spiece && !pipeline.files.contains("tokenizer.json")) {
    throw std::runtime_error(fmt::format(
        "cannot read {}/tokenizer.json: there is no such file{}. transformers writes it with "
        "AutoTokenizer.from_pretrained(folder).save_pretrained(folder)",
        folder.path,
        folder.kind == TokenizerClass::kT5 ? fmt::format(", nor {}/spiece.model", folder.path)
                                           : ""));
  }
  folder.config.allow_only("split_special_tokens", {"false"});
  folder.config.allow_only("fix_mistral_regex", {"false"});
  folder.config.allow_only("fast_tokenizer_files", {"[]"});
  switch (folder.kind) {
    case TokenizerClass::kAsInFile:
      build_as_in_file(folder.file, pipeline);
      break;
    case TokenizerClass::kBert:
      build_bert(folder, pipeline);
      break;
    case TokenizerClass::kLlama:
      build_llama(folder, pipeline);
      break;
    case TokenizerClass::kT5:
    case TokenizerClass::kXlmRoberta:
      build_unigram(folder, pipeline);
      break;
    default:
      build_byte_level(folder, pipeline);
  }
  read_added_tokens(folder, pipeline);
  pipeline.surroundings = read_surroundings(folder, pipeline);
  pipeline.decoding.tidies_text =
      folder.config.flag("clean_up_tokenization_spaces", false) &&
      (is_spiece || model_type_of(folder.file.child("model")) != "BPE" ||
       folder.config.flag("clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output",
                          false));
}

}  // namespace attnops::models::detail
