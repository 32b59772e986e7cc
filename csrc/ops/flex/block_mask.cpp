// create_block_mask. Its operator gives a core::BlockKind for each block, and each language makes
// its own BlockMask from those.
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "attnops/flex.h"
#include "cpu/paths.h"
#include "ops/common/argument_checks.h"
#include "ops/common/cuda/call.h"
#include "ops/flex/functions.h"
#include "ops/flex/value.h"

namespace attnops::ops::flex {
namespace {

constexpr std::string_view kMaker = "create_block_mask";

/// `like` gives the device.
at::Tensor survey_blocks(const at::Tensor& like, std::string_view mask_mod, at::TensorList tensors,
                         c10::SymInt batch, c10::SymInt heads, c10::SymInt queries,
                         c10::SymInt keys, at::IntArrayRef block_size) {
  const c10::SymDimVector sizes = {std::move(batch), std::move(heads), std::move(queries),
                                   std::move(keys)};
  check_block_size(kMaker, block_size);
  ATTNOPS_CHECK(kMaker, !mask_mod.empty(), "mask_mod must be a function, got none");
  const auto is_size = [](const c10::SymInt& size) { return holds(size.sym_ge(0)); };
  ATTNOPS_CHECK(kMaker, std::ranges::all_of(sizes, is_size),
                "B, H, Q_LEN and KV_LEN must be at least 0, got {}",
                text(c10::SymIntArrayRef(sizes)));
  for (const c10::SymInt& size : sizes) {
    check_limit(kMaker, "each of B, H, Q_LEN and KV_LEN", size, core::kMaxAxisSize);
  }
  const program::Source source =
      read_function(kMaker, program::Kind::Mask, mask_mod, tensors, at::kFloat);
  for (const at::Tensor& tensor : tensors) {
    check_placement(kMaker, "a captured tensor", tensor, "the mask", like);
  }
  const auto blocks = [&](int axis) {
    return (sizes[2 + axis] + (block_size[axis] - 1)) / block_size[axis];
  };
  at::Tensor kinds = like.new_empty_symint({sizes[0], sizes[1], blocks(0), blocks(1)}, at::kByte);
  if (like.is_meta() || kinds.numel() == 0) {
    return kinds;
  }
  const std::unique_ptr<CudaCall> gpu = start_cuda_call(like);
  ATTNOPS_CHECK(kMaker, gpu || like.is_cpu(),
                "device must be the CPU, or a CUDA device in a build with ATTNOPS_CUDA=ON, got {}",
                text(like.device()));
  for (const at::Tensor& tensor : tensors) {
    check_has_elements(kMaker, "a captured tensor", tensor);
  }
  const at::IntArrayRef known = C10_AS_INTARRAYREF_SLOW(sizes);
  BoundFunction mask(kMaker, program::Kind::Mask, source, tensors,
                     {known[0], known[1], known[2], known[3]}, at::kFloat, gpu != nullptr);
  const core::BlockSurvey survey{
      mask.logit(),
      {static_cast<core::BlockKind*>(kinds.mutable_data_ptr()), known[0], known[1], kinds.size(2),
       kinds.size(3), block_size[0], block_size[1]},
      known[2],
      known[3]};
  try {
    gpu ? gpu->kernels.survey_blocks(*gpu, survey)
        : cpu::current_path().kernels->survey_blocks(survey);
  } catch (const core::ProgramFault& fault) {
    mask.check(fault.place);
    throw;
  }
  return kinds;
}

}  // namespace

// Stored programs hold this schema. It only ever grows at its end.
TORCH_LIBRARY_FRAGMENT(attnops, library) {
  library.def(
      "_survey_blocks(Tensor like, str mask_mod, Tensor[] mask_tensors, SymInt batch, "
      "SymInt heads, SymInt queries, SymInt keys, int[] block_size) -> Tensor",
      {at::Tag::pt2_compliant_tag});
  library.impl("_survey_blocks", c10::DispatchKey::CompositeExplicitAutograd, survey_blocks);
  library.impl("_survey_blocks", c10::DispatchKey::Meta, survey_blocks);
  library.impl("_survey_blocks", c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough());
}

}  // namespace attnops::ops::flex

namespace attnops {

BlockMask create_block_mask(const flex::MaskMod& mask_mod, int64_t batch, int64_t heads,
                            int64_t queries, int64_t keys, at::Device device,
                            std::array<int64_t, 2> block_size) {
  static const c10::OperatorHandle survey =
      c10::Dispatcher::singleton().findSchemaOrThrow("attnops::_survey_blocks", "");
  const ops::flex::Recording mask = ops::flex::record(mask_mod, device);
  torch::jit::Stack stack{at::empty({0}, device),
                          mask.text,
                          mask.tensors,
                          batch,
                          heads,
                          queries,
                          keys,
                          std::vector{block_size[0], block_size[1]}};
  survey.callBoxed(stack);
  const auto list = [&](core::BlockKind kind) {
    const at::Tensor is_listed = stack[0].toTensor().eq(static_cast<int>(kind)).to(at::kInt);
    return std::pair(is_listed.sum(-1, false, at::kInt),
                     is_listed.argsort(/*stable=*/true, -1, /*descending=*/true).to(at::kInt));
  };
  const auto [counts, columns] = list(core::BlockKind::Partial);
  const auto [full_counts, full_columns] = list(core::BlockKind::Full);
  return {counts, columns, full_counts, full_columns, block_size, {queries, keys}, mask_mod};
}

}  // namespace attnops
