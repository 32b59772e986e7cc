#include "nn/training/recompute.h"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/autograd.h>

#include <optional>
#include <utility>
#include <vector>

#include "nn/checks.h"
#include "nn/training/layer_copy.h"
#include "nn/training/replay_state.h"
#include "torch_internals/autograd_node.h"
#include "torch_internals/autograd_state.h"
#include "torch_internals/tracing.h"

namespace attnops::nn::detail {
namespace {

using torch::autograd::variable_list;

/// All that is needed to run a layer again but its tensors, which autograd holds and watches.
template <typename Layer>
class Replay : public torch::CustomClassHolder {
 public:
  /// Comes right after the layer's first run, which began at `random_before`.
  Replay(const Layer& layer, const LayerInputs& inputs, LayerPass<Layer> pass,
         const RandomState& random_before)
      : copy_(layer),
        inputs_(inputs),
        pass_(std::move(pass)),
        device_(inputs.x.device()),
        autocast_(AutocastState::of(device_)),
        random_before_(random_before),
        random_after_(RandomState::of(device_)),
        slots_(copy_.members) {
    SequenceMasks& masks = inputs_.masks;
    slots_.insert(slots_.end(),
                  {&inputs_.x, &inputs_.memory, &masks.source_lengths(), &masks.source_mask(),
                   &masks.source_attn_mask(), &masks.target_lengths(), &masks.target_mask()});
  }

  /// Gives up the layer's tensors and its inputs.
  variable_list take_tensors() {
    variable_list tensors;
    for (at::Tensor* slot : slots_) {
      tensors.push_back(std::exchange(*slot, {}));
    }
    return tensors;
  }

  /// The layer's output, with tensors that stand for those.
  at::Tensor run(const variable_list& tensors) {
    const AutocastState autocast_now = AutocastState::of(device_);
    const RandomState random_now = RandomState::of(device_);
    const auto restore = c10::make_scope_exit([&] {
      take_tensors();
      autocast_now.set();
      if (copy_.drops_out) {
        random_now.set();
      }
    });
    for (size_t index = 0; index < slots_.size(); ++index) {
      *slots_[index] = tensors[index];
    }
    autocast_.set();
    if (copy_.drops_out) {
      random_before_.set();
    }
    at::Tensor output = pass_(*copy_.layer, inputs_);
    Checks("StackOptions")
        .require(!copy_.drops_out || RandomState::of(device_).bytes.equal(random_after_.bytes),
                 "recompute needs the default generator to itself in order to repeat a layer's "
                 "dropout, got draws from another thread. Give that thread a generator of its own");
    return output;
  }

 private:
  LayerCopy<Layer> copy_;
  LayerInputs inputs_;
  LayerPass<Layer> pass_;
  at::Device device_;
  AutocastState autocast_;
  RandomState random_before_, random_after_;
  std::vector<at::Tensor*> slots_;  // in copy_ and inputs_
};

template <typename Layer>
struct RunLayerAgain : torch_internals::BackwardRule {
  static variable_list backward(torch::autograd::AutogradContext* context,
                                const variable_list& given) {
    variable_list tensors = context->get_saved_variables();
    variable_list gradients(tensors.size());
    if (!given[0].defined()) {
      return gradients;
    }
    const bool creates_graph = at::GradMode::is_enabled();
    // The inner pass ends at aliases. At the tensors themselves it would call their hooks a second
    // time, and count twice a tensor that is tied to another or computed from it.
    const at::AutoGradMode with_gradients(true);
    variable_list aliases;
    std::vector<size_t> places;
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (at::Tensor& tensor = tensors[index]; tensor.defined() && tensor.requires_grad()) {
        tensor = aliases.emplace_back(tensor.alias());
        places.push_back(index);
      }
    }
    const auto replay = context->saved_data["replay"].toCapsule();
    const at::Tensor output = static_cast<Replay<Layer>&>(*replay).run(tensors);
    const variable_list found = torch::autograd::grad({output}, aliases, given,
                                                      /*retain_graph=*/creates_graph, creates_graph,
                                                      /*allow_unused=*/true);
    for (size_t index = 0; index < places.size(); ++index) {
      gradients[places[index]] = found[index];
    }
    return gradients;
  }
};

}  // namespace

template <typename Layer>
at::Tensor recomputed(Layer& layer, const LayerInputs& inputs, const LayerPass<Layer>& pass) {
  if (!at::GradMode::is_enabled() || torch_internals::is_tracing()) {
    return pass(layer, inputs);
  }
  const RandomState random_before = RandomState::of(inputs.x.device());
  // This run records a graph too, which is dropped at once. With gradients off, the layer would
  // take the kernels for inference, and round otherwise than the second run.
  at::Tensor output = pass(layer, inputs);
  if (!output.requires_grad() || torch_internals::has_tangent(output)) {
    return output;
  }
  output = output.detach();
  const auto replay = c10::make_intrusive<Replay<Layer>>(layer, inputs, pass, random_before);
  const variable_list tensors = replay->take_tensors();
  const c10::IValue capsule = c10::IValue::make_capsule(replay);
  torch_internals::add_node<RunLayerAgain<Layer>>(tensors, {output}, [&](auto* context) {
    context->save_for_backward(tensors);
    context->saved_data["replay"] = capsule;
  });
  return output;
}

template at::Tensor recomputed(EncoderLayerImpl&, const LayerInputs&,
                               const LayerPass<EncoderLayerImpl>&);
template at::Tensor recomputed(DecoderLayerImpl&, const LayerInputs&,
                               const LayerPass<DecoderLayerImpl>&);

}  // namespace attnops::nn::detail
