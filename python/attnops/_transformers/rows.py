"""What an optimized model's attention must know of a batch whose padding has been dropped."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from attnops._operators import attention_packed

# The keyword under which a model hands the row down, as it does any that it does not know. So a
# layer that a checkpoint runs again gets it again.
FLAT_ROW = "attnops_flat_row"


@dataclass(frozen=True)
class FlatRow:
    starts: Tensor  # (sequences + 1)
    longest: int

    def attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        **options: Any,  # noqa: ANN401
    ) -> Tensor:
        """From (1, H, tokens, D) to (1, tokens, H, D)."""
        q, k, v = (heads.squeeze(0).transpose(0, 1) for heads in (query, key, value))
        starts, longest = self.starts, self.longest
        out = attention_packed(
            q, k, v, starts, starts, longest, longest, enable_gqa=True, **options
        )
        return out.unsqueeze(0).contiguous()
