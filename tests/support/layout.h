#pragma once

#include <ATen/core/Tensor.h>

#include "support/case.h"

namespace attnops::test {

/// A tensor of the same shape in that layout. It has the same values too, except that the layouts
/// with a stride of 0 repeat the first ones. A layout that needs more axes changes nothing.
at::Tensor with_layout(const at::Tensor& tensor, Layout layout);

}  // namespace attnops::test
