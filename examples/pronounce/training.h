#pragma once

#include <cstdint>
#include <vector>

#include "attnops/nn/encoder_decoder.h"
#include "pronounce/batches.h"

namespace pronounce {

struct TrainingOptions {
  double seconds = 90;
  uint64_t seed = 0;
};

/// Trains until the time is up, showing progress on standard output. The learning rate follows the
/// clock, so it has decayed by the end on a machine of any speed.
void train(attnops::nn::EncoderDecoder& model, const std::vector<Example>& examples,
           const TrainingOptions& options);

}  // namespace pronounce
