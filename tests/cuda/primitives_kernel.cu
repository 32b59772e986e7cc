#include "cuda/primitives_kernel.h"

#include "cuda/engines/registers.h"

namespace attnops::test {
namespace {

using namespace cuda;

template <core::DType Element>
struct UseEachPrimitive {
  static constexpr int kThreads = kWarpSize;
  static constexpr bool kNeedsAmpere = true;

  ATTNOPS_DEVICE static void run(const PrimitivesJob& job, int64_t) {
    const int lane = lane_index();
    copy_async(16 * lane, job.a + 16 * lane, true);
    copy_async(512 + 16 * lane, job.b + 16 * lane, true);
    copy_async(1024 + 16 * lane, job.b + 16 * lane, lane < 30);
    wait_for_copies();
    sync_block();

    uint32_t a[4] = {};
    uint32_t b[4] = {};
    const auto multiply = [&](float* result) {
      for_each<2>([&](int half) {
        float c[4] = {};
        mma<Element>(c[0], c[1], c[2], c[3], a, b[2 * half], b[2 * half + 1]);
        for_each<4>([&](int n) {
          store_global(result + 16 * (lane / 4 + n / 2 * 8) + 8 * half + lane % 4 * 2 + n % 2,
                       c[n]);
        });
      });
    };
    load_matrices<false>(a, lane % 16 * 32 + lane / 16 * 16);
    load_matrices<true>(b, 512 + lane % 16 * 32 + lane / 16 * 16);
    multiply(job.a_times_b);
    load_matrices<false>(b, 1024 + (lane % 8 + lane / 16 * 8) * 32 + lane / 8 % 2 * 16);
    multiply(job.a_times_b_transposed);

    multiply_in_tf32(job);

    const int votes = (sync_block_and(true) ? 1 : 0) + (sync_block_and(lane != 17) ? 2 : 0);
    const float x = shuffle_xor(load_element<float>(job.a + 2 * (lane ^ 5), Element), 5);
    if (lane < 16) {
      store_global(job.functions + lane, power_of_two(x));
      store_global(job.functions + 16 + lane, rough_tanh(x));
      store_global(job.functions + 32 + lane, widen(pack<Element>(0, x * 1.25F) >> 16, Element));
      store_global(job.functions + 48 + lane, reciprocal(x));
      store_global(job.functions + 64 + lane, static_cast<float>(votes));
      store_global(job.functions + 80 + lane,
                   widen(load_input<uint16_t>(job.a + 2 * lane, lane % 2 == 0), Element));
    }
  }

  ATTNOPS_DEVICE static void multiply_in_tf32(const PrimitivesJob& job) {
    const int group = lane_index() / 4;
    const int place = lane_index() % 4;
    const auto element = [](const std::byte* matrix, int row, int column) {
      return bits_of(load_element<float>(matrix + 2 * (16 * row + column), Element));
    };
    for_each<2>([&](int half) {
      float c[4] = {};
      for_each<2>([&](int step) {
        const int depth = 8 * step + place;
        uint32_t a[4];
        for_each<4>([&](int n) { a[n] = element(job.a, group + n % 2 * 8, depth + n / 2 * 4); });
        mma<core::DType::Float32>(c[0], c[1], c[2], c[3], a,
                                  element(job.b, depth, 8 * half + group),
                                  element(job.b, depth + 4, 8 * half + group));
      });
      for_each<4>([&](int n) {
        store_global(
            job.a_times_b_in_tf32 + 16 * (group + n / 2 * 8) + 8 * half + 2 * place + n % 2, c[n]);
      });
    });
  }
};

/// Every row of A is the job's `a`, and every column of B its `b`.
template <core::DType Element>
struct AddOnce {
  static constexpr int kThreads = kWarpSize;
  static constexpr bool kNeedsAmpere = true;

  ATTNOPS_DEVICE static void run(const SumJob& job, int64_t) {
    const auto word = [](const float* elements, int half) {
      const int number = lane_index() % 4 + 4 * half;
      if constexpr (Element == core::DType::Float32) {
        return bits_of(elements[number]);
      } else {
        return pack<Element>(elements[2 * number], elements[2 * number + 1]);
      }
    };
    const uint32_t a[4] = {word(job.a, 0), word(job.a, 0), word(job.a, 1), word(job.a, 1)};
    float c[4] = {job.before, job.before, job.before, job.before};
    mma<Element>(c[0], c[1], c[2], c[3], a, word(job.b, 0), word(job.b, 1));
    if (lane_index() == 0) {
      store_global(job.after, c[0]);
    }
  }
};

}  // namespace

void run_primitives(const Device& device, const PrimitivesJob& job) {
  if (job.dtype == core::DType::BFloat16) {
    launch<UseEachPrimitive<core::DType::BFloat16>>(device, 1, 1536, job);
  } else {
    launch<UseEachPrimitive<core::DType::Float16>>(device, 1, 1536, job);
  }
}

void run_sum(const Device& device, const SumJob& job) {
  if (job.dtype == core::DType::BFloat16) {
    launch<AddOnce<core::DType::BFloat16>>(device, 1, 0, job);
  } else if (job.dtype == core::DType::Float16) {
    launch<AddOnce<core::DType::Float16>>(device, 1, 0, job);
  } else {
    launch<AddOnce<core::DType::Float32>>(device, 1, 0, job);
  }
}

}  // namespace attnops::test
