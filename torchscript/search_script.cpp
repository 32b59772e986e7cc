#include "search_script.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "archive/archived_model.h"
#include "nn/layers/options.h"

namespace attnops::script {
namespace {

// Every method ends with these arguments, and hands them on as csrc/archive/archived_model.cpp
// takes them.
constexpr const char* kLastArguments = R"(
        temperature: Optional[float] = None, top_k: Optional[int] = None,
        top_p: Optional[float] = None, generator: Optional[Generator] = None,
        generators: Optional[List[Optional[Generator]]] = None, repetition_penalty: float = 1.0,
        no_repeat_ngram_size: int = 0, min_length: int = 0, min_new_tokens: int = 0,
        forced_tokens: Optional[Dict[int, int]] = None,
        forced_last_tokens: Optional[List[int]] = None, early_stopping: Optional[str] = None)";

constexpr const char* kSearchValues = R"((
        (beam_size, length_penalty, with_alignment),
        (temperature, top_k, top_p, generator, generators),
        (repetition_penalty, no_repeat_ngram_size, min_length, min_new_tokens, forced_tokens,
         forced_last_tokens),
        early_stopping))";

constexpr const char* kParametersSource = R"(
def parameters_for_search(self) -> Dict[str, Tensor]:
    assert not self.training or not self.has_dropout, (
        "generate needs dropout to be off, got training mode: call eval() first"){}
    return {{{}}}
)";

constexpr const char* kFromSourceSource = R"(
def generate(self, source: Tensor, start_token: int, end_token: Optional[int], max_length: int,
        beam_size: int = 1, length_penalty: float = 0.0, with_alignment: bool = False,
        source_lengths: Optional[Tensor] = None, source_mask: Optional[Tensor] = None,{arguments}
        ) -> Tuple[Tensor, Tensor, Tensor, Optional[Tensor]]:
    return self.archived_model.generate_from_source_2(
        self.parameters_for_search(), source, source_lengths, source_mask, start_token, end_token,
        max_length, {values})

def search(self, source: Tensor, prompts: Tensor, max_tokens: int,
        end_tokens: Optional[List[int]] = None, num_outputs: int = 1, beam_size: int = 1,
        length_penalty: float = 0.0, lengths: Optional[Tensor] = None, with_alignment: bool = False,
        source_lengths: Optional[Tensor] = None, source_mask: Optional[Tensor] = None,{arguments}
        ) -> Tuple[Tensor, Tensor, Tensor, Optional[Tensor]]:
    return self.archived_model.search_from_prompts_2(
        self.parameters_for_search(), source, source_lengths, source_mask, prompts, lengths,
        max_tokens, end_tokens, num_outputs, {values})
)";

constexpr const char* kFromPromptsSource = R"(
def search(self, prompts: Tensor, max_tokens: int, end_tokens: Optional[List[int]] = None,
        num_outputs: int = 1, beam_size: int = 1, length_penalty: float = 0.0,
        lengths: Optional[Tensor] = None,{arguments}) -> Tuple[Tensor, Tensor, Tensor]:
    with_alignment = False
    found = self.archived_model.search_from_prompts_2(
        self.parameters_for_search(), None, None, None, prompts, lengths, max_tokens, end_tokens,
        num_outputs, {values})
    return found[0], found[1], found[2]

def generate(self, prompts: Tensor, end_token: Optional[int], max_tokens: int, beam_size: int = 1,
        length_penalty: float = 0.0, lengths: Optional[Tensor] = None,{arguments}
        ) -> Tuple[Tensor, Tensor, Tensor]:
    end_tokens: List[int] = []
    if end_token is not None:
        end_tokens.append(end_token)
    with_alignment = False
    found = self.archived_model.search_from_prompts_2(
        self.parameters_for_search(), None, None, None, prompts, lengths, max_tokens, end_tokens,
        1, {values})
    return found[0].squeeze(1), found[1].squeeze(1), found[2].squeeze(1)
)";

/// The source of a dictionary of all a module's parameters. Each part is looked up once, since the
/// first two calls take time for every node of the graph.
struct ParameterSource {
  std::string lookups;
  std::vector<std::string> entries;
  int64_t parts = 0;

  /// `variable` holds the module, and `path` is its name with a dot.
  void add(const torch::jit::Module& module, const std::string& variable, const std::string& path) {
    for (const auto& parameter : module.named_parameters(/*recurse=*/false)) {
      entries.push_back(
          fmt::format(R"("{0}{1}": getattr({2}, "{1}"))", path, parameter.name, variable));
    }
    for (const auto& [name, child] : module.named_children()) {
      const std::string part = fmt::format("part{}", parts++);
      lookups += fmt::format("\n    {} = getattr({}, \"{}\")", part, variable, name);
      add(child, part, path + name + ".");
    }
  }
};

}  // namespace

void define_search(Builder& twin, const archive::Model& model) {
  const bool has_source = !std::holds_alternative<nn::LanguageModel>(model);
  ParameterSource parameters;
  parameters.add(twin.twin(), "self", "");
  const auto has_dropout = [](const auto& holder) {
    if constexpr (requires { holder->options.layer(); }) {
      return nn::detail::has_dropout(holder->options.layer());
    } else {
      return holder->options.dropout() > 0;
    }
  };
  twin.set("archived_model", archive::archived(model))
      .set("has_dropout", std::visit(has_dropout, model))
      .define(fmt::format(kParametersSource, parameters.lookups,
                          fmt::join(parameters.entries, ",\n        ")))
      .define(fmt::format(fmt::runtime(has_source ? kFromSourceSource : kFromPromptsSource),
                          fmt::arg("arguments", kLastArguments),
                          fmt::arg("values", kSearchValues)));
}

}  // namespace attnops::script
