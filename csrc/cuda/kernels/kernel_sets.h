#pragma once

#include "cuda/engines/additive_engine.h"
#include "cuda/engines/tensor_core_engine.h"
#include "cuda/engines/tf32_engine.h"
#include "cuda/kernels/baseline_kernel.h"
#include "cuda/kernels/forward_kernel.h"
#include "cuda/kernels/key_gradient_kernel.h"
#include "cuda/kernels/query_gradient_kernel.h"
#include "cuda/kernels/weights_kernels.h"

// The sets of attention kernels. Each file of sets/ compiles one, so that many cores can share
// them.
namespace attnops::cuda {

template <template <class> class Pass, class Engine>
struct Tiled : Pass<Engine> {
  static constexpr int kThreads = Engine::kThreads;
  static constexpr bool kNeedsAmpere = Engine::kNeedsAmpere;
  static constexpr int kLeastBlocks = 1;
};

template <template <class> class Pass, class Engine>
TiledKernel tiled() {
  return {Engine::kRows, Engine::kColumns, Engine::kSlice, Pass<Engine>::shared_bytes({}),
          [](const Device& device, int64_t blocks, const Arguments& arguments) {
            launch<Tiled<Pass, Engine>>(device, blocks, Pass<Engine>::shared_bytes(arguments),
                                        arguments);
          }};
}

/// Each shape must fit the 99 KiB of shared memory that sm_86 and sm_89 give a block. Two row tiles
/// in a warp halve the reads of shared memory, wherever the registers allow them.
template <int HeadSize, TensorCoreShape Forward, TensorCoreShape Query, TensorCoreShape Key>
KernelSet tensor_core_set() {
  constexpr TensorCoreShape kFewRows{4, 1, HeadSize <= 128 ? 64 : 32, HeadSize};
  constexpr TensorCoreShape kBaselines{HeadSize <= 128 ? 4 : 2, 1, 32, HeadSize};
  return {tiled<ForwardKernel, TensorCoreEngine<HeadSize, Forward, 1, 2>>(),
          tiled<ForwardKernel, TensorCoreEngine<HeadSize, kFewRows, 1, 2>>(),
          tiled<QueryGradientKernel, TensorCoreEngine<HeadSize, Query, 2, 2>>(),
          tiled<KeyGradientKernel, TensorCoreEngine<HeadSize, Key, 2, 4>>(),
          tiled<BaselineKernel, TensorCoreEngine<HeadSize, kBaselines, 2, 2>>(),
          tiled<WeightsKernel, TensorCoreEngine<HeadSize, kFewRows, 1, 2>>(),
          /*is_precise=*/false};
}

template <int HeadSize>
KernelSet tf32_set() {
  constexpr TensorCoreShape kShape{4, 1, 32, HeadSize};
  constexpr TensorCoreShape kKey{4, 1, HeadSize <= 64 ? 32 : 16, HeadSize};
  return {tiled<ForwardKernel, Tf32Engine<HeadSize, kShape, 1, 2>>(),
          tiled<ForwardKernel, Tf32Engine<HeadSize, kShape, 1, 2>>(),
          tiled<QueryGradientKernel, Tf32Engine<HeadSize, kShape, 2, 2>>(),
          tiled<KeyGradientKernel, Tf32Engine<HeadSize, kKey, 2, 4>>(),
          tiled<BaselineKernel, Tf32Engine<HeadSize, kShape, 2, 2>>(),
          tiled<WeightsKernel, Tf32Engine<HeadSize, kShape, 1, 2>>(),
          /*is_precise=*/true};
}

/// These fit the 64 KiB of sm_75.
template <class T>
KernelSet general_set() {
  using Engine = AdditiveEngine<T, sizeof(T) == 4 ? 256 : 128>;
  return {tiled<ForwardKernel, Engine>(),
          tiled<ForwardKernel, Engine>(),
          tiled<QueryGradientKernel, Engine>(),
          tiled<KeyGradientKernel, AdditiveEngine<T, Engine::kSlice / 2>>(),
          tiled<BaselineKernel, Engine>(),
          tiled<WeightsKernel, Engine>(),
          /*is_precise=*/true};
}

template <class Forward, class Query, class Key>
KernelSet grid_set(bool is_precise) {
  return {tiled<ForwardKernel, OnGrid<Forward>>(),
          tiled<ForwardKernel, OnGrid<Forward>>(),
          tiled<QueryGradientKernel, OnGrid<Query>>(),
          tiled<KeyGradientKernel, OnGrid<Key>>(),
          tiled<BaselineKernel, OnGrid<Query>>(),
          {},
          is_precise};
}

template <class T>
KernelSet general_grid_set() {
  using Engine = AdditiveEngine<T, 64>;
  return grid_set<Engine, Engine, Engine>(/*is_precise=*/true);
}

}  // namespace attnops::cuda
