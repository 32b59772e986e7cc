// MKL may call in before this library's constructors have run, so nothing here needs one.

#include "common/mkl_override.h"

#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

namespace {

constexpr int kUnanswered = -1;
constinit std::atomic<int> intel_cpu_true_answer = kUnanswered;
constinit std::atomic<int> intel_cpu_answer = kUnanswered;

bool wants_stock() {
  const char* name = std::getenv(attnops::bench::kBaselineVariable);
  return name != nullptr && std::strcmp(name, "stock") == 0;
}

bool cpu_is_intel() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel") != 0;
#else
  return false;
#endif
}

/// MKL asks again in later products, so the answer is kept: a look-up each time would slow native.
int answer_as(const char* mkl_function, std::atomic<int>& answer) {
  if (answer == kUnanswered) {
    answer = wants_stock() ? reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, mkl_function))() : 1;
  }
  return answer;
}

using Check = int (*)();

template <std::atomic<int>& Answer>
Check check_as(const char* mkl_function) {
  constinit static std::atomic<Check> check = nullptr;
  if (check == nullptr) {
    check = wants_stock() ? reinterpret_cast<Check (*)()>(dlsym(RTLD_NEXT, mkl_function))()
                          : +[] { return Answer == 1 ? 1 : Answer = 1; };
  }
  return check;
}

}  // namespace

extern "C" {

// The MKL of PyTorch 2.16 has these two in place of the next two, and calls what they return.

[[gnu::visibility("default")]] Check mkl_serv_get_cpu_true() {
  return check_as<intel_cpu_true_answer>("mkl_serv_get_cpu_true");
}

[[gnu::visibility("default")]] Check mkl_serv_get_cpu() {
  return check_as<intel_cpu_answer>("mkl_serv_get_cpu");
}

[[gnu::visibility("default")]] int mkl_serv_intel_cpu_true() {
  return answer_as("mkl_serv_intel_cpu_true", intel_cpu_true_answer);
}

[[gnu::visibility("default")]] int mkl_serv_intel_cpu() {
  return answer_as("mkl_serv_intel_cpu", intel_cpu_answer);
}

bool attnops_mkl_is_overridden() {
  // It is by this one of the two that MKL picks an instruction set.
  return !wants_stock() && intel_cpu_true_answer == 1;
}

const char* attnops_why_baseline_is_fair(bool has_mkl) {
  if (!has_mkl) {
    return "this PyTorch has no MKL, so nothing is overridden";
  }
  if (cpu_is_intel()) {
    return "the CPU is Intel's, so MKL takes its tuned code as installed";
  }
  return attnops_mkl_is_overridden()
             ? "MKL's vendor check is overridden, so it takes its tuned code"
             : nullptr;
}
}
