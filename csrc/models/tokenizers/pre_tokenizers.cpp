#include "models/tokenizers/pre_tokenizers.h"

#include <fmt/format.h>

#include <utility>

#include "models/tokenizers/byte_alphabet.h"
#include "models/tokenizers/pattern.h"
#include "models/tokenizers/unicode.h"

namespace attnops::models::detail {
namespace {

constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What becomes of the delimiters at which a word is split.
enum class Delimiters : uint8_t { kRemoved, kIsolated, kContiguous, kEndWords, kStartWords };

Delimiters read_delimiters(const Settings& step) {
  const std::string name = step.text("behavior", "Isolated");
  for (const auto& [known, delimiters] : {std::pair{"Removed", Delimiters::kRemoved},
                                          {"Isolated", Delimiters::kIsolated},
                                          {"Contiguous", Delimiters::kContiguous},
                                          {"MergedWithPrevious", Delimiters::kEndWords},
                                          {"MergedWithNext", Delimiters::kStartWords}}) {
    if (name == known) {
      return delimiters;
    }
  }
  step.refuse("behavior", "be Removed, Isolated, Contiguous, MergedWithPrevious or MergedWithNext");
}

/// Is called with all the parts of a word, in order, and joins them into words.
class WordCutter {
 public:
  WordCutter(bool starts_input, Delimiters delimiters, Words& words)
      : starts_input_(starts_input), delimiters_(delimiters), words_(words) {}

  void operator()(std::string_view part, bool is_delimiter) {
    const bool changes = is_delimiter != was_delimiter_;
    is_open_ = is_open_ && ((delimiters_ == Delimiters::kContiguous && !changes) ||
                            (delimiters_ == Delimiters::kEndWords && changes && is_delimiter) ||
                            (delimiters_ == Delimiters::kStartWords && changes && !is_delimiter));
    was_delimiter_ = is_delimiter;
    if (is_open_) {
      words_.back().text += part;
    } else if (!part.empty() && !(is_delimiter && delimiters_ == Delimiters::kRemoved)) {
      words_.push_back({std::string(part), starts_input_});
      is_open_ = true;
    }
    starts_input_ = starts_input_ && part.empty();
  }

 private:
  bool starts_input_;
  Delimiters delimiters_;
  Words& words_;
  bool was_delimiter_ = false;
  bool is_open_ = false;  // whether the last of words_ may go on
};

PreTokenizer split_at_pattern(const Pattern& pattern, Delimiters delimiters, bool is_inverted) {
  return [=](const Word& word, Words& words) {
    WordCutter cut(word.starts_input, delimiters, words);
    pattern.split(word.text, [&](std::string_view part, bool is_match) {
      cut(part, is_match != is_inverted);
    });
  };
}

PreTokenizer split_at_characters(const std::function<bool(char32_t)>& is_delimiter,
                                 Delimiters delimiters) {
  return [=](const Word& word, Words& words) {
    WordCutter cut(word.starts_input, delimiters, words);
    const std::string_view text = word.text;
    size_t done = 0;
    const auto cut_up_to = [&](size_t end) {
      if (end > done) {
        cut(text.substr(done, end - done), false);
      }
    };
    for_each_character(text, [&](char32_t code, std::string_view bytes) {
      if (is_delimiter(code)) {
        const size_t at = bytes.data() - text.data();
        cut_up_to(at);
        cut(bytes, true);
        done = at + bytes.size();
      }
    });
    cut_up_to(text.size());
  };
}

PreTokenizer read_pre_tokenizer(const Settings& step, bool has_normalizer) {
  const std::string type = step.text("type");
  if (type == "BertPreTokenizer") {
    return split_as_bert();
  }
  if (type == "ByteLevel") {
    step.pass_over("trim_offsets");
    return byte_level(step.flag("add_prefix_space", true), step.flag("use_regex", true));
  }
  if (type == "Digits") {
    return split_at_characters(is_number, step.flag("individual_digits", false)
                                              ? Delimiters::kIsolated
                                              : Delimiters::kContiguous);
  }
  if (type == "Metaspace") {
    const Prepend prepend = read_prepend(step);
    // What is first would depend on the place in the input that each character came from.
    if (prepend == Prepend::kFirst && has_normalizer) {
      step.refuse("prepend_scheme", "be always or never after a normalizer");
    }
    return mark_spaces(read_space_mark(step), prepend, step.flag("split", true));
  }
  if (type == "Punctuation") {
    return split_at_characters(is_punctuation, read_delimiters(step));
  }
  if (type == "Split") {
    return split_at_pattern(Pattern::of_step(step), read_delimiters(step),
                            step.flag("invert", false));
  }
  if (type == "Whitespace") {
    return split_at_pattern(Pattern(fmt::format(R"([{0}]+|[^{0}\s]+)", kWordCharacters)),
                            Delimiters::kRemoved, /*is_inverted=*/true);
  }
  if (type == "WhitespaceSplit") {
    return split_at_spaces();
  }
  step.refuse("type",
              "be BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation, Split, Whitespace, "
              "WhitespaceSplit or Sequence");
}

}  // namespace

void read_pre_tokenizers(const Settings& step, bool has_normalizer,
                         std::vector<PreTokenizer>& steps) {
  if (step.text("type") == "Sequence") {
    for (const Settings& each : step.children("pretokenizers")) {
      read_pre_tokenizers(each, has_normalizer, steps);
    }
  } else {
    steps.push_back(read_pre_tokenizer(step, has_normalizer));
  }
  step.refuse_unread();
}

PreTokenizer split_at_matches(std::string_view expression) {
  return split_at_pattern(Pattern(expression), Delimiters::kIsolated, /*is_inverted=*/false);
}

PreTokenizer split_at_spaces() {
  return split_at_characters(is_space, Delimiters::kRemoved);
}

PreTokenizer split_as_bert() {
  return [at_spaces = split_at_spaces(),
          at_punctuation = split_at_characters(is_punctuation, Delimiters::kIsolated)](
             const Word& word, Words& words) {
    Words parts;
    at_spaces(word, parts);
    for (const Word& part : parts) {
      at_punctuation(part, words);
    }
  };
}

PreTokenizer byte_level(bool adds_space, bool splits) {
  return [adds_space, split = splits ? split_at_matches(kGpt2Words) : nullptr](Word word,
                                                                               Words& words) {
    if (adds_space && !word.text.starts_with(' ')) {
      word.text.insert(0, 1, ' ');
    }
    const size_t first = words.size();
    if (split) {
      split(word, words);
    } else {
      words.push_back(std::move(word));
    }
    for (size_t at = first; at < words.size(); ++at) {
      words[at].text = spell_bytes(words[at].text);
    }
  };
}

Prepend read_prepend(const Settings& metaspace) {
  metaspace.allow_only("prepend_scheme", {R"("always")", R"("first")", R"("never")"});
  const std::string scheme = metaspace.text("prepend_scheme", "always");
  // Older files have only the flag.
  if (!metaspace.flag("add_prefix_space", true) || scheme == "never") {
    return Prepend::kNever;
  }
  return scheme == "first" ? Prepend::kFirst : Prepend::kAlways;
}

std::string read_space_mark(const Settings& metaspace) {
  metaspace.pass_over("str_rep");  // a copy of it in older files
  std::string mark = metaspace.text("replacement");
  if (mark.empty() || character_at(mark, 0).size != mark.size()) {
    metaspace.refuse("replacement", "be one character");
  }
  return mark;
}

PreTokenizer mark_spaces(std::string_view mark, Prepend prepend, bool splits) {
  const auto is_mark = [code = character_at(mark, 0).code](char32_t each) { return each == code; };
  return [space = std::string(mark), prepend,
          split = splits ? split_at_characters(is_mark, Delimiters::kStartWords) : nullptr](
             const Word& word, Words& words) {
    Word marked{replace_all(word.text, " ", space), word.starts_input};
    if ((prepend == Prepend::kAlways || (prepend == Prepend::kFirst && word.starts_input)) &&
        !marked.text.starts_with(space)) {
      marked.text.insert(0, space);
    }
    if (split) {
      split(marked, words);
    } else {
      words.push_back(std::move(marked));
    }
  };
}

}  // namespace attnops::models::detail
