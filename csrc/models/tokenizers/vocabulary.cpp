#include "models/tokenizers/vocabulary.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

namespace attnops::models::detail {

void Vocabulary::read(const Settings& model) {
  const nlohmann::json& entries = model.value("vocab");
  if (!entries.is_object()) {
    model.refuse("vocab", "be an object");
  }
  reserve(entries.size());
  for (const auto& [piece, token] : entries.get_ref<const nlohmann::json::object_t&>()) {
    if (!token.is_number_unsigned() || token.get<uint64_t>() >= kMostTokens) {
      model.child("vocab").refuse(piece,
                                  fmt::format("be a whole number from 0 to {}", kMostTokens - 1));
    }
    add(piece, token.get<int64_t>());
  }
}

void Vocabulary::reserve(size_t count) {
  tokens_.reserve(count);
  pieces_.reserve(count);
}

void Vocabulary::add(const std::string& piece, int64_t token) {
  pieces_.resize(std::max(size(), token + 1));
  pieces_[token] = &tokens_.insert_or_assign(piece, token).first->first;
  longest_piece_ = std::max(longest_piece_, piece.size());
}

const std::string* Vocabulary::piece_of(int64_t token) const {
  return token >= 0 && token < size() ? pieces_[token] : nullptr;
}

bool Vocabulary::append_bytes(std::string_view bytes, std::vector<int64_t>& tokens) const {
  const size_t size_before = tokens.size();
  for (const char byte : bytes) {
    const auto token = find(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)));
    if (!token) {
      tokens.resize(size_before);
      return false;
    }
    tokens.push_back(*token);
  }
  return true;
}

}  // namespace attnops::models::detail
