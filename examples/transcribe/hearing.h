#pragma once

#include "transcribe/whisper.h"

namespace examples::transcribe {

struct Heard {
  /// The decoder's first inputs: the start, any language and task, and that it is to give no times.
  Tokens prompt;
  /// Without the end token. None if the model hears no speech.
  Tokens text;
  bool is_cut = false;  // at the model's limit
  int64_t steps = 0;
};

/// What is said in each window of features (B, positions, E). With no language, each window's is
/// the likeliest.
std::vector<Heard> hear(Whisper& model, const at::Tensor& features, const std::string& language,
                        int64_t beam_size);

}  // namespace examples::transcribe
