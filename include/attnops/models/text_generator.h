#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attnops/models/pretrained.h"
#include "attnops/models/search_settings.h"
#include "attnops/nn/language_model.h"

namespace attnops::models {

/// A GPT-2, a Llama, a Mistral, a Qwen2 or a Qwen3.
class ATTNOPS_API TextGenerator : public Pretrained {
 public:
  explicit TextGenerator(const std::string& folder, const LoadOptions& options = {});

  /// What follows each prompt, which are one batch. With num_outputs, each has that many in a row.
  std::vector<std::string> generate(const std::vector<std::string>& prompts,
                                    const nn::GenerationOptions& options);
  /// The same with search.options, for each prompt's length.
  std::vector<std::string> generate(const std::vector<std::string>& prompts);

  /// The two texts are joined as they are, so the second usually starts with a space. The output
  /// ends with the model's first end token, if it has one.
  Example example(std::string_view prompt, std::string_view continuation) const;
  /// The mean cross-entropy of the outputs' tokens. The inputs' do not count.
  at::Tensor loss(std::span<const Example> examples);

  /// Throws std::invalid_argument unless a prompt and an output of those lengths fit the context.
  void check_room(int64_t prompt_length, int64_t output_length) const;

  nn::LanguageModel network{nullptr};
  SearchSettings search;
  /// The most tokens that it was trained to read.
  int64_t context = 0;

 private:
  TextGenerator(detail::Checkpoint&& file, const LoadOptions& options);
  const torch::nn::Module& module() const override { return *network; }
  std::vector<std::string> continue_each(const std::vector<Tokens>& prompts,
                                         const nn::GenerationOptions& options, bool warns_if_cut);
};

}  // namespace attnops::models
