#include "models/tokenizers/decoder.h"

#include <algorithm>
#include <charconv>
#include <utility>
#include <vector>

#include "models/tokenizers/byte_alphabet.h"
#include "models/tokenizers/pre_tokenizers.h"
#include "models/tokenizers/unicode.h"

namespace attnops::models::detail {
namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

struct TidyRule {
  std::string_view from, to;
};
/// They apply one after the other.
constexpr std::array<TidyRule, Decoder::kTidyRules> kTidying{{{" .", "."},
                                                              {" ?", "?"},
                                                              {" !", "!"},
                                                              {" ,", ","},
                                                              {" ' ", "'"},
                                                              {" n't", "n't"},
                                                              {" 'm", "'m"},
                                                              {" 's", "'s"},
                                                              {" 've", "'ve"},
                                                              {" 're", "'re"}}};

/// Applies the rule to the text as far as that is certain, and leaves the rest in it.
std::string take_tidied(std::string& text, const TidyRule& rule, bool is_last) {
  std::string result;
  size_t at = 0;
  while (at < text.size()) {
    const std::string_view rest = std::string_view(text).substr(at);
    if (rest.starts_with(rule.from)) {
      result += rule.to;
      at += rule.from.size();
    } else if (!is_last && rule.from.starts_with(rest)) {
      break;
    } else {
      result += text[at++];
    }
  }
  text.erase(0, at);
  return result;
}

/// The steps of a tokenizer with byte pieces, any of which may be missing.
Decoding read_joining(const std::vector<Settings>& steps) {
  Decoding decoding{.kind = Decoding::Kind::kJoined};
  auto next = steps.begin();
  const auto take = [&](std::string_view type) {
    return next != steps.end() && next->text("type") == type ? &*next++ : nullptr;
  };
  if (const Settings* step = take("Replace")) {
    decoding.mark = step->child("pattern").text("String", "");
    if (decoding.mark.empty()) {
      step->refuse("pattern", "be a String that is not empty");
    }
    decoding.replacement = step->text("content");
  }
  decoding.has_byte_pieces = take("ByteFallback") != nullptr;
  if (const Settings* step = take("Fuse") != nullptr ? take("Strip") : nullptr) {
    step->allow_only("content", {R"(" ")"});
    step->allow_only("stop", {"0"});
    decoding.drops_first_space = step->index("start", 2) == 1;
  }
  if (next != steps.end()) {
    next->refuse("type",
                 "be ByteLevel, Metaspace or WordPiece alone, or be in a Sequence of Replace, "
                 "ByteFallback, Fuse and Strip, in that order");
  }
  return decoding;
}

}  // namespace

Decoding read_decoding(const Settings& step) {
  const std::vector<Settings> steps =
      step.text("type") == "Sequence" ? step.children("decoders") : std::vector{step};
  const std::string type = steps.size() == 1 ? steps[0].text("type") : "";
  Decoding decoding;
  if (type == "ByteLevel") {
    steps[0].pass_over("add_prefix_space trim_offsets use_regex");
    decoding = {.kind = Decoding::Kind::kByteLevel};
  } else if (type == "Metaspace") {
    steps[0].pass_over("split");
    decoding = {.kind = Decoding::Kind::kMetaspace,
                .mark = read_space_mark(steps[0]),
                .drops_first_space = read_prepend(steps[0]) != Prepend::kNever};
  } else if (type == "WordPiece") {
    decoding = {.kind = Decoding::Kind::kWordPiece,
                .mark = steps[0].text("prefix", "##"),
                .tidies_pieces = steps[0].flag("cleanup", true)};
  } else {
    decoding = read_joining(steps);
  }
  for (const Settings& each : steps) {
    each.refuse_unread();
  }
  return decoding;
}

std::optional<char> Decoding::byte_of(std::string_view piece) const {
  uint8_t byte = 0;
  if (has_byte_pieces && piece.size() == 6 && piece.starts_with("<0x") && piece.ends_with('>') &&
      std::from_chars(&piece[3], &piece[5], byte, 16).ptr == &piece[5]) {
    return static_cast<char>(byte);
  }
  return std::nullopt;
}

std::string Decoding::bytes_of(std::string_view piece, bool is_first) const {
  if (const auto byte = byte_of(piece)) {
    return {*byte};
  }
  if (kind == Kind::kByteLevel) {
    return bytes_spelled_by(piece);
  }
  if (kind == Kind::kMetaspace) {
    return replace_all(piece, mark, is_first && drops_first_space ? "" : " ");
  }
  if (kind == Kind::kJoined) {
    return mark.empty() ? std::string(piece) : replace_all(piece, mark, replacement);
  }
  std::string text(piece);
  if (!is_first && kind == Kind::kWordPiece && text.starts_with(mark)) {
    text.erase(0, mark.size());
  } else if (!is_first) {
    text.insert(0, 1, ' ');
  }
  if (tidies_pieces) {
    for (const TidyRule& rule : kTidying) {
      text = replace_all(text, rule.from, rule.to);
    }
    text = replace_all(text, " do not", " don't");
  }
  return text;
}

std::string Decoder::add(std::string_view piece) {
  const std::string bytes = decoding_->bytes_of(piece, std::exchange(is_first_piece_, false));
  if (decoding_->kind == Decoding::Kind::kByteLevel) {
    bytes_ += bytes;
    return polish(take_characters(/*is_last=*/false), /*is_last=*/false);
  }
  if (decoding_->byte_of(piece)) {
    bytes_ += bytes;
    return "";
  }
  return polish(take_byte_run() + bytes, /*is_last=*/false);
}

std::string Decoder::finish() {
  return polish(decoding_->has_byte_pieces ? take_byte_run() : take_characters(/*is_last=*/true),
                /*is_last=*/true);
}

/// Each stretch that is no character becomes U+FFFD. One at the end may still be completed.
std::string Decoder::take_characters(bool is_last) {
  std::string text;
  std::string_view rest = bytes_;
  while (!rest.empty()) {
    const int size = checked_character_size(rest);
    if (-size == std::ssize(rest) && !is_last) {
      break;
    }
    text += size > 0 ? rest.substr(0, size) : kReplacementCharacter;
    rest.remove_prefix(std::abs(size));
  }
  bytes_.erase(0, bytes_.size() - rest.size());
  return text;
}

/// One fault in a run of byte pieces turns every one of them into U+FFFD, so no part of a run is
/// certain before its end.
std::string Decoder::take_byte_run() {
  std::string run = std::exchange(bytes_, {});
  return valid_size(run) == run.size()
             ? run
             : replace_all(std::string(run.size(), '?'), "?", kReplacementCharacter);
}

std::string Decoder::polish(std::string text, bool is_last) {
  if (!text.empty() && std::exchange(is_empty_, false) && text[0] == ' ' &&
      decoding_->kind == Decoding::Kind::kJoined && decoding_->drops_first_space) {
    text.erase(0, 1);
  }
  for (size_t rule = 0; decoding_->tidies_text && rule < kTidyRules; ++rule) {
    text = take_tidied(held_[rule] += text, kTidying[rule], is_last);
  }
  return text;
}

}  // namespace attnops::models::detail
