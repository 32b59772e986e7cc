#pragma once

#include "core/graph.h"
#include "core/merge_problem.h"
#include "cpu/dropout_problem.h"
#include "cpu/kernels/setup.h"
#include "cpu/linear_problem.h"

// The passes over a whole problem, for T = float and double.
namespace attnops::cpu::ATTNOPS_ISA {

template <class T>
void attention_forward(const Setup<T>& setup, const core::Results& results);

template <class T>
void weights_forward(const Setup<T>& setup, const core::Results& results);

/// Each row's weights . the gradient of its weights, as a contiguous (batches, heads, queries).
template <class T>
void weights_dot_gradient(const Setup<T>& setup, const core::View& gradient, T* dots);

/// Of attention and of attention_weights.
template <class T>
void backward(const Setup<T>& setup, const core::Results& results,
              const core::Gradients& gradients);

void merge(const core::MergeProblem& problem, const core::Attended& result);
void merge_backward(const core::MergeProblem& problem, const core::Attended& result_gradient,
                    const core::Attended* part_gradients);

void graph_forward(const core::GraphProblem& problem);
void graph_backward(const core::GraphProblem& problem, const core::GraphGradients& gradients);

void survey_blocks(const core::BlockSurvey& survey);

void drop_out(const DropoutProblem& problem);

/// The inputs of some rows, times one strip of a matrix: see layers/strips.h.
struct StripProduct;
using MultiplyStrip = void (*)(const StripProduct&);
void multiply_strip_of_pairs(const StripProduct& product);
void multiply_strip_with_amx(const StripProduct& product);

/// `multiply_pairs` is null on a path with no bfloat16 dot product, which packs no pairs.
PackedMatrix pack_matrix(const float* weight, int64_t outputs, int64_t inputs, Precision precision,
                         bool takes_pairs);
void linear(const LinearProblem& problem, MultiplyStrip multiply_pairs);
void normalize(const NormProblem& problem);

}  // namespace attnops::cpu::ATTNOPS_ISA
