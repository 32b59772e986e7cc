#include "ops/call.h"

#include <ATen/ops/randint.h>

namespace attnops::ops {

Call call_with(const char* op, const at::Tensor& query, const at::Tensor& key,
               const at::Tensor& value, const AttentionOptions& options) {
  Call call;
  call.op = op;
  call.query = query;
  call.key = key;
  call.value = value;
#define ATTNOPS_ROW(type, name, initial, role, takers) call.name = options.name();
  ATTNOPS_OPTIONS(ATTNOPS_ROW)
#undef ATTNOPS_ROW
  return call;
}

at::Tensor new_seed(const at::Tensor& query) {
  const at::Tensor seed = at::randint(INT64_MAX, {1}, query.options().dtype(at::kLong));
  // To save memory, torch.compile may draw a randint again in the backward pass, but it keeps the
  // result of a reduction over more than 4 elements.
  return seed.key_set().has(c10::DispatchKey::Python) ? seed.expand({8}).amax(0, /*keepdim=*/true)
                                                      : seed;
}

void draw_seed(Call& call) {
  if (call.dropout_p > 0 && call.query.defined()) {
    call.seed = new_seed(call.query);
  }
}

}  // namespace attnops::ops
