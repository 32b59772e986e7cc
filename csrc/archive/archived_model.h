#pragma once

#include <ATen/core/ivalue.h>

#include "archive/described_models.h"

namespace attnops::archive {

/// An object of the TorchScript class attnops._ArchivedModel, which searches with a model like this
/// one on whatever parameters it is given. It holds none of this model's tensors.
c10::IValue archived(const Model& model);

}  // namespace attnops::archive
