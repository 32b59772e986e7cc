// The switch's state. While it is on, our kernels are registered over PyTorch's.
#include "attnops/activation.h"

#include <fmt/ranges.h>
#include <pthread.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <vector>

#include "ops/common/check.h"
#include "ops/common/cuda/call.h"
#include "switch/routing.h"

namespace attnops {
namespace {

class Overrides {
 public:
  Overrides() {
    // The dispatcher warns of a kernel that replaces another, which here is the point.
    struct : c10::WarningHandler {
      void process(const c10::Warning&) override {}
    } silence;
    const c10::WarningUtils::WarningHandlerGuard quiet(&silence);
    switching::register_sdpa(library_);
    switching::register_fused_cpu(library_);
    switching::register_multihead(library_);
  }

 private:
  torch::Library library_{torch::Library::IMPL, "aten", std::nullopt, __FILE__, __LINE__};
};

class Switch {
 public:
  /// Never destroyed, since other threads may attend while the process ends.
  static Switch& get() {
    static auto* const instance = new Switch();
    return *instance;
  }

  /// A hold that is not scoped waits for release_latest.
  void hold(Devices devices, bool is_scoped) {
    ATTNOPS_CHECK("activate",
                  devices == Devices::kCpu || !ops::cuda_architectures().starts_with("none"),
                  "taking CUDA calls needs a build with ATTNOPS_CUDA=ON, got one without");
    const std::scoped_lock lock(mutex_);
    if (!overrides_) {
      overrides_.emplace();
    }
    (is_scoped ? scoped_ : unscoped_).push_back(devices);
    cuda_holds_ += devices == Devices::kCpuAndCuda ? 1 : 0;
  }

  void release_scoped(Devices devices) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = std::ranges::find(scoped_, devices); found != scoped_.end()) {
      release(scoped_, found);
    }
  }

  void release_latest() {
    const std::scoped_lock lock(mutex_);
    if (!unscoped_.empty()) {
      release(unscoped_, unscoped_.end() - 1);
    }
  }

  bool takes_cuda() const { return cuda_holds_ > 0; }

 private:
  /// A fork waits until the switch stands still. Otherwise the child could inherit a lock, ours or
  /// the dispatcher's, that a thread holds which the child does not have.
  Switch() {
    const auto unlock = [] { get().mutex_.unlock(); };
    pthread_atfork([] { get().mutex_.lock(); }, unlock, unlock);
  }

  void release(std::vector<Devices>& holds, std::vector<Devices>::iterator hold) {
    cuda_holds_ -= *hold == Devices::kCpuAndCuda ? 1 : 0;
    holds.erase(hold);
    if (scoped_.empty() && unscoped_.empty()) {
      overrides_.reset();
    }
  }

  std::mutex mutex_;
  std::vector<Devices> scoped_, unscoped_;
  std::atomic<int64_t> cuda_holds_ = 0;
  std::optional<Overrides> overrides_;
};

Devices devices_of(bool cuda) {
  return cuda ? Devices::kCpuAndCuda : Devices::kCpu;
}

std::string_view variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

void report_counts() {
  const ActivationCounts counts = activation_counts();
  fmt::print(stderr, "attnops took {} attention calls, and passed on {}\n", counts.taken,
             counts.passed);
}

/// As the library loads, where an exception would end the process.
void follow_environment() {
  const std::string_view wanted = variable("ATTNOPS_ACTIVATE");
  try {
    ATTNOPS_CHECK("activate", wanted.empty() || wanted == "0" || wanted == "1" || wanted == "cuda",
                  R"(ATTNOPS_ACTIVATE must be 0, 1 or cuda, got "{}")", wanted);
    if (wanted == "1" || wanted == "cuda") {
      activate(devices_of(wanted == "cuda"));
    }
  } catch (const c10::Error& error) {
    fmt::print(stderr, "{}. The switch stays off.\n", error.what_without_backtrace());
  }
  if (variable("ATTNOPS_REPORT") == "1") {
    std::atexit(report_counts);
  }
}

}  // namespace

bool switching::takes_cuda() {
  return Switch::get().takes_cuda();
}

void activate(Devices devices) {
  Switch::get().hold(devices, /*is_scoped=*/false);
}

void deactivate() {
  Switch::get().release_latest();
}

Activated::Activated(Devices devices) : devices_(devices) {
  Switch::get().hold(devices, /*is_scoped=*/true);
}

Activated::~Activated() {
  Switch::get().release_scoped(devices_);
}

// For the Python package.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  library.def("_activate(bool cuda, bool is_scoped) -> ()",
              [](bool cuda, bool is_scoped) { Switch::get().hold(devices_of(cuda), is_scoped); });
  library.def("_deactivate() -> ()", &deactivate);
  library.def("_leave_activated(bool cuda) -> ()",
              [](bool cuda) { Switch::get().release_scoped(devices_of(cuda)); });
  library.def("_activation_counts(bool reset) -> (int, Dict(str, int))", [](bool reset) {
    const ActivationCounts counts = activation_counts(reset);
    c10::Dict<std::string, int64_t> passed;
    for (const auto& [reason, calls] : counts.passed) {
      passed.insert(reason, calls);
    }
    return std::tuple(counts.taken, passed);
  });
  Switch::get();  // before any thread could fork while another is building it
  follow_environment();
}

}  // namespace attnops
