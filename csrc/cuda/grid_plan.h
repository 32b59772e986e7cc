#pragma once

#include "cuda/arguments.h"

namespace attnops::cuda {

/// The arguments as this kernel takes them. Those of sequences stay as they are.
///
/// The kernels with a warp for each row take a grid as it comes, with each pixel a batch entry. For
/// the others, a sample is one, and its queries and keys are the rows of all its boxes.
Arguments in_tiles(const Arguments& arguments, const TiledKernel& kernel);

/// The most keys that a query of a grid sees.
int64_t window_keys(const core::Neighborhood& grid);

}  // namespace attnops::cuda
