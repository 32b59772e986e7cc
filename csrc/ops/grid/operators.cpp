#include "ops/common/operators.h"

#include "attnops/neighborhood.h"
#include "ops/grid/declarations.h"

namespace attnops::ops::grid {
namespace {

using Public = PublicOperator<sequence::Family, Arguments>;

Arguments arguments_of(const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
                       const NeighborhoodOptions& options) {
  Arguments arguments{{.query = query, .key = key, .value = value}};
  arguments.call.take_options(options);
  arguments.take_options(options);
  // In the options, an empty list stands for None.
  for_each_field(arguments, [](const Declaration&, auto& field) {
    if constexpr (requires { field->empty(); }) {
      field = field && field->empty() ? std::nullopt : std::move(field);
    }
  });
  return arguments;
}

}  // namespace

// Stored models hold these schemas. They only ever grow at their end.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  const std::string arguments =
      "Tensor query, Tensor key, Tensor value, int[] kernel_size, *, str window=\"slide\", "
      "int[]? stride=None, int[]? dilation=None, int[]? shift=None, bool[]? is_causal=None, "
      "Tensor? relative_bias=None, Tensor? key_mask=None, float dropout_p=0.0, float? scale=None, "
      "bool enable_gqa=False, str score=\"dot\", Tensor? score_weight=None, float? softcap=None";
  Public::define(library, "neighborhood_attention(" + arguments + ") -> Tensor");
  Public::define(library,
                 "neighborhood_attention_with_lse(" + arguments + ") -> (Tensor out, Tensor lse)");
}

bool takes(std::string_view name) {
  static const Operator<Arguments> op("neighborhood_attention");
  // The schema's is_causal is one of the windows' lists.
  return name == "neighborhood" || name == "seed" ||
         (op.signature.takes(name) && name != "is_causal");
}

}  // namespace attnops::ops::grid

namespace attnops {

at::Tensor neighborhood_attention(const at::Tensor& query, const at::Tensor& key,
                                  const at::Tensor& value, const NeighborhoodOptions& options) {
  static const ops::grid::Public op("neighborhood_attention");
  return op(ops::grid::arguments_of(query, key, value, options)).out;
}

std::tuple<at::Tensor, at::Tensor> neighborhood_attention_with_lse(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const NeighborhoodOptions& options) {
  static const ops::grid::Public op("neighborhood_attention_with_lse");
  const ops::sequence::Results results = op(ops::grid::arguments_of(query, key, value, options));
  return {results.out, results.lse};
}

}  // namespace attnops
