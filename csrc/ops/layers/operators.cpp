// The layers' operators are composite: each chooses between our kernel and ATen's operators when it
// runs. So a compiler, a transform or a tensor subclass sees only ATen's, and needs no rule for
// ours.
#include <torch/library.h>

#include "attnops/layers.h"

namespace attnops::ops::layers {

TORCH_LIBRARY_FRAGMENT(attnops, library) {
  using Optional = const std::optional<at::Tensor>&;
  library.def(R"(linear(Tensor input, Tensor weight, Tensor? bias=None, *, str activation="none", )"
              "bool gated=False, Tensor? packed=None) -> Tensor",
              [](const at::Tensor& input, const at::Tensor& weight, Optional bias,
                 std::string_view activation, bool gated, Optional packed) {
                return attnops::linear(input, weight, bias.value_or(at::Tensor()),
                                       FusedLinearOptions()
                                           .activation(std::string(activation))
                                           .gated(gated)
                                           .packed(packed.value_or(at::Tensor())));
              });
  // What these two give depends on writes that TorchScript's optimizer cannot see.
  const auto impure = [](const char* schema) {
    return torch::schema(schema, c10::AliasAnalysisKind::CONSERVATIVE);
  };
  library.def(
      impure(R"(pack_weight(Tensor weight, str precision="float32", bool gated=False) -> Tensor)"),
      &attnops::pack_weight);
  library.def(impure("packed_size(Tensor packed) -> int"), &attnops::packed_size);
  library.def(
      "layer_norm(Tensor input, Tensor weight, Tensor? bias=None, float eps=1e-05) -> Tensor",
      [](const at::Tensor& input, const at::Tensor& weight, Optional bias, double eps) {
        return attnops::layer_norm(input, weight, bias.value_or(at::Tensor()), eps);
      });
  library.def("rms_norm(Tensor input, Tensor weight, float eps=1e-05) -> Tensor",
              &attnops::rms_norm);
}

}  // namespace attnops::ops::layers
