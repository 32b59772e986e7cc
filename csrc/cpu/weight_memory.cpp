// A step reads every weight once, so with small pages it would miss the TLB every 64 lines. Most
// matrices are smaller than a huge page, so they are cut one after another from a large mapping.
// That also keeps them out of the heap, whose freed blocks they would pin.
#include "cpu/weight_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <new>

#include "core/range.h"

namespace attnops::cpu {
namespace {

constexpr int64_t kLeastMappedBytes = int64_t{1} << 16;
constexpr std::align_val_t kLineAlignment{64};

/// What is left of the last mapping. Each piece is unmapped on its own.
class SparePages {
 public:
  SparePages() = default;
  SparePages(const SparePages&) = delete;
  SparePages& operator=(const SparePages&) = delete;
  ~SparePages() { give_back(); }

  std::byte* take(int64_t bytes) {
    if (bytes > left_) {
      constexpr int64_t kMappingBytes = int64_t{1} << 26;
      give_back();
      const int64_t size = std::max(bytes, kMappingBytes);
      void* memory =
          mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      if (memory == MAP_FAILED) {
        throw std::bad_alloc();
      }
#ifdef MADV_HUGEPAGE
      madvise(memory, size, MADV_HUGEPAGE);
#endif
      next_ = static_cast<std::byte*>(memory);
      left_ = size;
    }
    left_ -= bytes;
    next_ += bytes;
    return next_ - bytes;
  }

 private:
  void give_back() {
    if (left_ > 0) {
      munmap(next_, left_);
      left_ = 0;
    }
  }

  std::byte* next_ = nullptr;
  int64_t left_ = 0;
};

}  // namespace

void ReleaseWeightMemory::operator()(std::byte* memory) const {
  if (bytes < kLeastMappedBytes) {
    operator delete(memory, kLineAlignment);
  } else {
    munmap(memory, bytes);
  }
}

WeightMemory allocate_weight_memory(int64_t bytes) {
  if (bytes < kLeastMappedBytes) {
    return {static_cast<std::byte*>(operator new(bytes, kLineAlignment)), {bytes}};
  }
  thread_local SparePages spare;
  const int64_t whole_pages = core::round_up(bytes, sysconf(_SC_PAGESIZE));
  return {spare.take(whole_pages), {whole_pages}};
}

}  // namespace attnops::cpu
