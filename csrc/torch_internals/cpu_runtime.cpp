// What the CPU kernels take from ATen. Its threads and its oneDNN have no public way in.
#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/Version.h>
#include <ATen/native/CPUBlas.h>

#include "cpu/aten_runtime.h"
#include "torch_internals/memory.h"

namespace attnops::cpu {

std::string aten_cpu_capability() {
  return at::get_cpu_capability();
}

int64_t available_threads() {
  return at::in_parallel_region() ? 1 : at::get_num_threads();
}

// at::parallel_for is a template, so it would run on our compiler's OpenMP runtime, and Clang's is
// not PyTorch's. A TensorIterator's loop is compiled inside LibTorch.
void run_on_threads(int64_t threads, const std::function<void()>& work) {
  if (threads <= 1) {
    work();
    return;
  }
  // Building one takes microseconds.
  thread_local at::TensorIterator places;
  if (places.ntensors() == 0 || places.numel() != threads) {
    const at::Tensor bytes = torch_internals::unwrapped_empty({threads}, at::kByte);
    places = at::TensorIteratorConfig().add_owned_const_input(bytes).build();
  }
  places.for_each([&](char**, const int64_t*, int64_t, int64_t) { work(); }, /*grain_size=*/1);
}

bool onednn_allows_amx() {
  return at::native::cpublas::could_pack(at::kBFloat16);
}

void multiply_with_onednn(const PairProduct& product) {
  // B's stride counts pairs for oneDNN too.
  at::native::cpublas::brgemm(product.rows, product.columns, 2 * product.depth,
                              2 * product.a_stride, product.b_stride, product.c_stride,
                              /*add_C=*/false, reinterpret_cast<const at::BFloat16*>(product.a),
                              reinterpret_cast<const at::BFloat16*>(product.b), product.c,
                              /*is_vnni=*/true);
}

void release_onednn_tiles() {
  at::native::cpublas::brgemm_release(/*is_vnni=*/true);
}

}  // namespace attnops::cpu
