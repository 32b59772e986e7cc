#include "padding_script.h"

namespace attnops::script {
namespace {

constexpr const char* kPaddingSource = R"(
def real_positions(self, name: str, tokens: Tensor, lengths: Optional[Tensor],
                   mask: Optional[Tensor]) -> Optional[Tensor]:
    assert tokens.dim() == 2 and not tokens.is_floating_point(), (
        "{} must be integers of shape (batch, length), got shape {}".format(name, tokens.size()))
    is_real = mask
    if mask is not None:
        assert mask.size() == tokens.size(), (
            "{}_mask must have shape {}, got {}".format(name, tokens.size(), mask.size()))
        assert mask.dtype == self.bool_dtype, (
            "{}_mask must be bool, true at real positions".format(name))
    if lengths is not None:
        assert lengths.size() == [tokens.size(0)] and not lengths.is_floating_point(), (
            "{}_lengths must be {} integers, got {}".format(name, tokens.size(0), lengths))
        if lengths.is_cpu:
            assert bool(((lengths >= 0) & (lengths <= tokens.size(1))).all()), (
                "{}_lengths must be from 0 to {}, got {}".format(name, tokens.size(1), lengths))
        else:
            # Indexing checks them without a wait.
            lengths = torch.arange(tokens.size(1) + 1, device=tokens.device).index_select(0, lengths)
        within = torch.arange(tokens.size(1), device=tokens.device) < lengths.unsqueeze(1)
        is_real = within if mask is None else within & mask
    return is_real
)";

}  // namespace

void define_padding(Builder& model) {
  model.set("bool_dtype", at::kBool).define(kPaddingSource);
}

}  // namespace attnops::script
