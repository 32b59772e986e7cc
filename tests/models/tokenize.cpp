// attnops_tokenize FOLDER [VOCAB_SIZE] answers the JSON list of requests on its standard input with
// a list of results. A request that is refused gives {"error": MESSAGE}.
#include <iostream>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "attnops/models/chat_template.h"
#include "attnops/models/tokenizer.h"

namespace {

using namespace attnops::models;
using Json = nlohmann::json;

/// A list of numbers can hold what is not UTF-8.
std::string text_of(const Json& text) {
  if (text.is_string()) {
    return text.get<std::string>();
  }
  const auto bytes = text.get<std::vector<uint8_t>>();
  return {bytes.begin(), bytes.end()};
}

Json stream(const Tokenizer& tokenizer, const Json& request) {
  TextStream text(tokenizer, request.value("before", Tokens{}));
  Json parts = Json::array();
  for (const int64_t token : request["stream"].get<Tokens>()) {
    parts.push_back(text.add(token));
  }
  parts.push_back(text.finish());
  return parts;
}

Json chat(const Tokenizer& tokenizer, const Json& request) {
  std::vector<Message> messages;
  for (const Json& message : request["chat"]) {
    messages.push_back({message.at("role").get<std::string>(), text_of(message.at("content"))});
  }
  const ChatTemplate format(tokenizer);
  return {{"tokens", format.encode(messages)}, {"end", format.end_token()}};
}

Json describe(const Tokenizer& tokenizer, int64_t token) {
  const auto piece = tokenizer.piece_of(token);
  const std::string bytes = tokenizer.bytes_of(token);
  return {{"piece", piece ? Json(*piece) : Json()},
          {"token", tokenizer.token_of(piece.value_or("")).value_or(-1)},
          {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
}

Json answer(const Tokenizer& tokenizer, const Json& request) try {
  if (request.contains("max_tokens")) {
    return tokenizer.encode_truncated(text_of(request.at("encode")),
                                      request["max_tokens"].get<int64_t>());
  }
  if (request.contains("encode")) {
    return tokenizer.encode(text_of(request["encode"]), request.value("special", true));
  }
  if (request.contains("decode")) {
    return tokenizer.decode(request["decode"].get<Tokens>(), request.value("skip", true));
  }
  if (request.contains("stream")) {
    return stream(tokenizer, request);
  }
  if (request.contains("chat")) {
    return chat(tokenizer, request);
  }
  if (request.contains("files")) {
    return tokenizer.files();
  }
  return describe(tokenizer, request.at("describe").get<int64_t>());
} catch (const std::invalid_argument& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) {
    throw std::invalid_argument("usage: attnops_tokenize FOLDER [VOCAB_SIZE] < REQUESTS");
  }
  const Tokenizer tokenizer(argv[1],
                            argc > 2 ? std::optional<int64_t>(std::stoll(argv[2])) : std::nullopt);
  std::ios::sync_with_stdio(false);
  Json results = Json::array();
  for (const Json& request : Json::parse(std::cin)) {
    results.push_back(answer(tokenizer, request));
  }
  std::cout << results << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
