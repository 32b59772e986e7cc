#pragma once

#include <torch/nn/modules/rnn.h>

#include "attnops/nn/graph_attention.h"
#include "attnops/nn/multihead_attention.h"
#include "attnops/nn/neighborhood_attention.h"
#include "attnops/nn/norm.h"
#include "fixtures.h"

namespace attnops::nn::test {

/// Gives each tensor member in the tree a computed value, as a hand-written LoRA does.
inline void assign_every_member(torch::nn::Module& root) {
  const auto shift = [](auto&... members) {
    ((members = members.defined() ? members + 0.1 * at::randn_like(members) : members), ...);
  };
  root.apply([&](torch::nn::Module& module) {
    if (auto* m = module.as<MultiheadAttention>()) {
      shift(m->in_proj_weight, m->q_proj_weight, m->k_proj_weight, m->v_proj_weight,
            m->in_proj_bias, m->score_weight, m->relative_bias);
    } else if (auto* grid = module.as<NeighborhoodAttention>()) {
      shift(grid->score_weight, grid->relative_bias);
    } else if (auto* graph = module.as<GraphAttention>()) {
      shift(graph->score_weight, graph->bias);
    } else if (auto* norm = module.as<Norm>()) {
      shift(norm->weight, norm->bias);
    } else if (auto* positions = module.as<PositionEmbedding>()) {
      shift(positions->weight);
    } else if (auto* linear = module.as<torch::nn::Linear>()) {
      shift(linear->weight, linear->bias);
    } else if (auto* embedding = module.as<torch::nn::Embedding>()) {
      shift(embedding->weight);
    } else if (auto* cell = module.as<torch::nn::GRUCell>()) {
      shift(cell->weight_ih, cell->weight_hh, cell->bias_ih, cell->bias_hh);
    }
  });
}

}  // namespace attnops::nn::test
