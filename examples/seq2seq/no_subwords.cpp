#include <stdexcept>

#include "seq2seq/subwords.h"

namespace examples::seq2seq {
namespace {

constexpr const char* kNoPackage = "subwords need SentencePiece: install it, and build again";

}  // namespace

std::string learn_subwords(const Corpus& /*corpus*/, int64_t /*count*/) {
  throw std::runtime_error(kNoPackage);
}

Subwords read_subwords(const std::string& /*model*/) {
  throw std::runtime_error(kNoPackage);
}

}  // namespace examples::seq2seq
