#include "seq2seq/validation.h"

#include "common/batches.h"

namespace examples::seq2seq {

double BestWeights::challenge(Model& model, const std::vector<Tokens>& sources,
                              const std::vector<Tokens>& targets, int64_t at_step) {
  constexpr size_t kPairsPerBatch = 128;
  const at::NoGradGuard no_grad;
  std::vector<size_t> lengths(sources.size());
  for (size_t index = 0; index < lengths.size(); ++index) {
    lengths[index] = std::max(sources[index].size(), targets[index].size());
  }
  double sum = 0;
  double tokens = 0;
  model.module().eval();
  for (const Batch& batch : plan_epoch(lengths, kPairsPerBatch, /*seed=*/0)) {
    std::vector<Tokens> some_sources;
    std::vector<Tokens> some_targets;
    double terms = 0;
    for (const size_t index : batch) {
      some_sources.push_back(sources[index]);
      terms += static_cast<double>(some_targets.emplace_back(targets[index]).size() + 1);
    }
    sum += terms * model.loss(some_sources, some_targets).item<double>();
    tokens += terms;
  }
  model.module().train();
  if (sum / tokens < loss) {
    loss = sum / tokens;
    step = at_step;
    parameters = model.module().parameters();
    for (at::Tensor& parameter : parameters) {
      parameter = parameter.clone();
    }
  }
  return sum / tokens;
}

void BestWeights::restore(Model& model) const {
  const at::NoGradGuard no_grad;
  const std::vector<at::Tensor> places = model.module().parameters();
  for (size_t index = 0; index < parameters.size(); ++index) {
    places.at(index).copy_(parameters[index]);
  }
}

}  // namespace examples::seq2seq
