#pragma once

#include "cuda/device.h"

// The small passes around flex_attention's tiled kernels.
namespace attnops::cuda {

/// The plan, with its steps in the device's memory.
core::Plan upload(Device& device, core::Plan plan);

void enter_lists(Device& device, const core::BlockLists& lists);
void survey_blocks(Device& device, const core::BlockSurvey& survey);

}  // namespace attnops::cuda
