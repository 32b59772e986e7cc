#include "models/tokenizers/chat_format.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "models/tokenizers/unicode.h"

namespace attnops::models::detail {
namespace {

// The parts of the usual short templates.
constexpr std::string_view kDefaultFlag =
    "{% if not add_generation_prompt is defined %}{% set add_generation_prompt = false %}"
    "{% endif %}";
constexpr std::string_view kLoop = "{% for message in messages %}";
constexpr std::string_view kSystemStart =
    "{% if loop.first and messages[0]['role'] != 'system' %}{{ '<|im_start|>system\n";
constexpr std::string_view kSystemEnd = "<|im_end|>\n' }}{% endif %}";
constexpr std::string_view kTurns =
    "{{'<|im_start|>' + message['role'] + '\n' + message['content'] + '<|im_end|>' + '\n'}}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}";

/// A long template, by the size and the FNV-1a hash of its text without its default system message.
struct KnownTemplate {
  size_t size;
  uint64_t hash;
  bool drops_reasoning;
};
constexpr auto kKnownTemplates = std::to_array<KnownTemplate>({
    {2370, 0xC73EFC1FDA3307AD, false},  // Qwen2.5
    {2372, 0x195852FE08720C27, false},  // Qwen2.5, with doubled braces among its tools
    {4168, 0x959A4551391A6549, true},   // Qwen3
    {4116, 0x2BFDB7AA9754484E, true},   // Qwen3, without its checks that a content is a string
    {2630, 0x3751FE8EA48448AB, false},  // Qwen3 Instruct 2507
    {4040, 0x69358583E08559DB, true},   // Qwen3 Instruct 2507, with Qwen3's rule for reasoning
});

bool skip(std::string_view& text, std::string_view start) {
  const bool is_there = text.starts_with(start);
  text.remove_prefix(is_there ? start.size() : 0);
  return is_there;
}

/// The part of a string in Jinja before `end`. A quote or a backslash would make it more than text.
std::optional<std::string> plain_text_before(std::string_view end, std::string_view rest) {
  const size_t size = rest.find(end);
  if (size == std::string_view::npos || rest.find_first_of("'\\") < size) {
    return std::nullopt;
  }
  return std::string(rest.substr(0, size));
}

std::optional<ChatFormat> recognise_short(std::string_view source) {
  // Each line end of these forms is inside a string, where its two spellings are the same.
  const std::string text = replace_all(source, "\\n", "\n");
  std::string_view rest = text;
  ChatFormat format;
  skip(rest, kDefaultFlag);
  if (!skip(rest, kLoop)) {
    return std::nullopt;
  }
  if (skip(rest, kSystemStart)) {
    format.default_system = plain_text_before(kSystemEnd, rest);
    if (!format.default_system) {
      return std::nullopt;
    }
    rest.remove_prefix(format.default_system->size() + kSystemEnd.size());
  }
  return rest == kTurns ? std::optional(format) : std::nullopt;
}

std::optional<ChatFormat> recognise_long(std::string source) {
  constexpr std::string_view kStart = "'<|im_start|>system\\n";
  ChatFormat format;
  for (size_t at = source.find(kStart); at != std::string::npos; at = source.find(kStart, at)) {
    at += kStart.size();
    if (const auto message = plain_text_before("<|im_end|>", std::string_view(source).substr(at))) {
      // The branch for tools has it too.
      source =
          replace_all(source.erase(at, message->size()), "{{- '" + *message + "' }}", "{{- '' }}");
      format.default_system = message;
      break;
    }
  }
  uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : source) {
    hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  }
  for (const KnownTemplate& known : kKnownTemplates) {
    if (known.size == source.size() && known.hash == hash) {
      format.drops_reasoning = known.drops_reasoning;
      return format;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<ChatFormat> recognise_chat_format(std::string source) {
  if (valid_size(source) < source.size()) {
    return std::nullopt;
  }
  source = replace_all(replace_all(source, "\r\n", "\n"), "\r", "\n");
  // Jinja drops one line end at the end, and one after a statement. A third would be written.
  for (int count = 0; count < 2 && source.ends_with('\n'); ++count) {
    source.pop_back();
  }
  const auto format = recognise_short(source);
  return format ? format : recognise_long(source);
}

}  // namespace attnops::models::detail
