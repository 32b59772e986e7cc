#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace attnops::torch_internals {

/// While this lives, uniform_ and normal_ do nothing on this thread. So a module that is built
/// meanwhile touches none of its matrices' memory, and takes no number from the user's generator.
/// C++ has no way to build a torch::nn module on the meta device.
class WithoutRandomFills {
  c10::impl::IncludeDispatchKeyGuard guard_{c10::DispatchKey::DeferredInit};
};

}  // namespace attnops::torch_internals
