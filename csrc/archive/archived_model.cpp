// Stored archives call this class's methods by name and position, so their signatures never change.
#include "archive/archived_model.h"

#include <torch/custom_class.h>

#include <memory>
#include <mutex>

#include "archive/bound_model.h"

namespace attnops::archive {
namespace {

using OptionalTensor = std::optional<at::Tensor>;
/// tokens, lengths, scores and alignment.
using Found = std::tuple<at::Tensor, at::Tensor, at::Tensor, OptionalTensor>;

/// beam_size, length_penalty and with_alignment.
using BeamValues = std::tuple<int64_t, double, bool>;
/// To TorchScript, a C++ list of generators is always one of optional generators.
using Generators = std::vector<std::optional<at::Generator>>;
/// SamplingOptions' fields in their order. A temperature turns sampling on.
using SamplingValues =
    std::tuple<std::optional<double>, std::optional<int64_t>, std::optional<double>,
               std::optional<at::Generator>, std::optional<Generators>>;
/// TokenRules' fields in their order.
using RuleValues =
    std::tuple<double, int64_t, int64_t, int64_t, std::optional<c10::Dict<int64_t, int64_t>>,
               std::optional<std::vector<int64_t>>>;
using SearchValues = std::tuple<BeamValues, SamplingValues, RuleValues>;
/// Version 2 adds the name of an EarlyStopping.
using SearchValues2 =
    std::tuple<BeamValues, SamplingValues, RuleValues, std::optional<std::string>>;

std::optional<nn::SamplingOptions> sampling_of(const SamplingValues& values) {
  const auto& [temperature, top_k, top_p, generator, generators] = values;
  if (!temperature) {
    TORCH_CHECK(!top_k && !top_p && !generator && !generators,
                "attnops: top_k, top_p, generator and generators need a temperature, which turns "
                "sampling on, got temperature=None");
    return std::nullopt;
  }
  auto sampling = nn::SamplingOptions()
                      .temperature(*temperature)
                      .top_k(top_k)
                      .top_p(top_p.value_or(1.0))
                      .generator(generator);
  for (const auto& own : generators.value_or(Generators())) {
    sampling.generators().push_back(own.value_or(at::Generator()));
  }
  return sampling;
}

nn::TokenRules rules_of(const RuleValues& values) {
  const auto& [penalty, ngram_size, min_length, min_new_tokens, forced, forced_last] = values;
  auto rules = nn::TokenRules()
                   .repetition_penalty(penalty)
                   .no_repeat_ngram_size(ngram_size)
                   .min_length(min_length)
                   .min_new_tokens(min_new_tokens)
                   .forced_last_tokens(forced_last.value_or(std::vector<int64_t>()));
  if (forced) {
    for (const auto& entry : *forced) {
      rules.forced_tokens().emplace(entry.key(), entry.value());
    }
  }
  return rules;
}

template <typename Options>
Options with_values(Options options, const SearchValues& values) {
  const auto& [beam, sampling, rules] = values;
  const auto& [beam_size, length_penalty, with_alignment] = beam;
  return options.beam_size(beam_size)
      .length_penalty(length_penalty)
      .with_alignment(with_alignment)
      .sampling(sampling_of(sampling))
      .rules(rules_of(rules));
}

template <typename Options>
Options with_values(Options options, const SearchValues2& values) {
  const auto& [beam, sampling, rules, stopping] = values;
  if (stopping) {
    constexpr std::array kNames{"at_once", "when_behind", "when_hopeless"};
    const auto* found = std::ranges::find(kNames, *stopping);
    TORCH_CHECK(found != kNames.end(), "attnops: early_stopping must be None, ",
                R"("at_once", "when_behind" or "when_hopeless", got ")", *stopping, '"');
    options.early_stopping(static_cast<nn::EarlyStopping>(found - kNames.begin()));
  }
  return with_values(std::move(options), SearchValues(beam, sampling, rules));
}

nn::SequenceMasks masks_of(const OptionalTensor& lengths, const OptionalTensor& mask) {
  return nn::SequenceMasks()
      .source_lengths(lengths.value_or(at::Tensor()))
      .source_mask(mask.value_or(at::Tensor()));
}

Found as_tuple(const auto& found) {
  return {found.tokens, found.lengths, found.scores,
          found.alignment.defined() ? OptionalTensor(found.alignment) : std::nullopt};
}

/// Only the description is stored. The parameters come with each call, so a search always runs on
/// what the archive holds at that time.
class ArchivedModel : public torch::CustomClassHolder {
 public:
  explicit ArchivedModel(Description description) : description_(std::move(description)) {}

  std::string text() const { return description_.text(); }

  template <typename Values>
  Found generate_from_source(const Parameters& parameters, const at::Tensor& source,
                             const OptionalTensor& source_lengths,
                             const OptionalTensor& source_mask, int64_t start_token,
                             std::optional<int64_t> end_token, int64_t max_length,
                             const Values& values) {
    const auto options = with_values(nn::SearchOptions(start_token, end_token, max_length), values);
    return with_encoder_decoder(parameters, [&](auto& model) {
      return as_tuple(model->generate(source, options, masks_of(source_lengths, source_mask)));
    });
  }

  /// An encoder-decoder needs a source, and a language model takes none.
  template <typename Values>
  Found search_from_prompts(const Parameters& parameters, const OptionalTensor& source,
                            const OptionalTensor& source_lengths, const OptionalTensor& source_mask,
                            const at::Tensor& prompts, const OptionalTensor& lengths,
                            int64_t max_tokens, const std::optional<std::vector<int64_t>>& ends,
                            int64_t num_outputs, const Values& values) {
    const auto options = with_values(nn::GenerationOptions(max_tokens), values)
                             .end_tokens(ends.value_or(std::vector<int64_t>()))
                             .num_outputs(num_outputs);
    const at::Tensor counts = lengths.value_or(at::Tensor());
    if (source) {
      return with_encoder_decoder(parameters, [&](auto& model) {
        const auto searchable = model->searchable(*source, masks_of(source_lengths, source_mask));
        return as_tuple(nn::search(*searchable, prompts, options, counts));
      });
    }
    const std::shared_ptr<BoundModel> bound = bound_to(parameters);
    return as_tuple(model_as<nn::LanguageModel>(*bound)->generate(prompts, options, counts));
  }

 private:
  template <typename Holder>
  Holder& model_as(BoundModel& bound) const {
    if (!std::holds_alternative<Holder>(bound.model)) {
      refuse_as_damaged("the archive's methods are not those of a " + description_.get("model"));
    }
    return std::get<Holder>(bound.model);
  }

  template <typename Search>
  Found with_encoder_decoder(const Parameters& parameters, const Search& search) {
    const std::shared_ptr<BoundModel> bound = bound_to(parameters);
    if (auto* recurrent = std::get_if<nn::RecurrentEncoderDecoder>(&bound->model)) {
      return search(*recurrent);
    }
    return search(model_as<nn::EncoderDecoder>(*bound));
  }

  /// Threads wait here for the one that packs. They check and search side by side.
  std::shared_ptr<BoundModel> bound_to(const Parameters& parameters) {
    std::unique_lock lock(mutex_);
    for (std::shared_ptr<BoundModel> seen; seen != bound_; lock.lock()) {
      seen = bound_;
      lock.unlock();
      if (seen && seen->is_current(parameters)) {
        return seen;
      }
    }
    // First, so that the old copies and the new ones are never held together.
    bound_.reset();
    const c10::InferenceMode for_later_calls(false);
    bound_ = std::make_shared<BoundModel>(description_, parameters);
    return bound_;
  }

  const Description description_;
  std::mutex mutex_;
  std::shared_ptr<BoundModel> bound_;
};

}  // namespace

c10::IValue archived(const Model& model) {
  return c10::make_intrusive<ArchivedModel>(describe(model));
}

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  using Pointer = c10::intrusive_ptr<ArchivedModel>;
  library.class_<ArchivedModel>("_ArchivedModel")
      .def("generate_from_source", &ArchivedModel::generate_from_source<SearchValues>)
      .def("search_from_prompts", &ArchivedModel::search_from_prompts<SearchValues>)
      .def("generate_from_source_2", &ArchivedModel::generate_from_source<SearchValues2>)
      .def("search_from_prompts_2", &ArchivedModel::search_from_prompts<SearchValues2>)
      .def_pickle([](const Pointer& self) { return self->text(); },
                  [](const std::string& text) {
                    return c10::make_intrusive<ArchivedModel>(Description::parse(text));
                  });
}

}  // namespace attnops::archive
