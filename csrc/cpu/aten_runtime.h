#pragma once

#include <cstdint>
#include <functional>
#include <string>

// All that the CPU kernels take from ATen, kept behind one file so that they compile quickly.
namespace attnops::cpu {

/// "AVX512", "AVX2" or something narrower.
std::string aten_cpu_capability();

/// The intra-op thread count, or 1 inside a parallel region.
int64_t available_threads();

/// Calls `work` once on each of up to `threads` intra-op threads, and at least once.
void run_on_threads(int64_t threads, const std::function<void()>& work);

/// False under torch.backends.mkldnn.enabled = False, and if ONEDNN_MAX_CPU_ISA rules AMX out. It
/// is true for any instruction set that oneDNN ranks higher, so it does not show that there is AMX.
bool onednn_allows_amx();

/// C = A B, with sizes and strides in pairs of bfloat16, as in pair_products.h. C is float.
struct PairProduct {
  int64_t rows, columns, depth;
  const float* a;
  int64_t a_stride;
  const float* b;
  int64_t b_stride;
  float* c;
  int64_t c_stride;
};

/// Takes AMX where there is one, and otherwise needs AVX-512's bfloat16 dot product.
void multiply_with_onednn(const PairProduct& product);

/// Ends this thread's run of those products. Other code may then reshape the tiles.
void release_onednn_tiles();

}  // namespace attnops::cpu
