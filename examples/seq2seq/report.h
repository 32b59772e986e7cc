#pragma once

#include <cstdint>

#include "seq2seq/corpus.h"
#include "seq2seq/model.h"

namespace examples::seq2seq {

/// Decodes the entries, and prints some of the outputs and the scores of all.
void report(Model& model, const Corpus& entries, int64_t beam_size);

}  // namespace examples::seq2seq
