#pragma once

#include "core/graph.h"
#include "cuda/device.h"

namespace attnops::cuda {

void graph_forward(Device& device, const core::GraphProblem& problem,
                   const core::EdgeGroups& by_query);
void graph_backward(Device& device, const core::GraphProblem& problem,
                    const core::GraphGradients& gradients, const core::EdgeGroups& by_query,
                    const core::EdgeGroups& by_key);

}  // namespace attnops::cuda
