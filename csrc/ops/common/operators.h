#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/common/autocast.h"
#include "ops/common/autograd.h"
#include "ops/common/vmap.h"

// Registers a family's operators with the dispatcher, and calls them. For its operators.cpp.
namespace attnops::ops {

using torch::jit::Stack;
using Kernel = std::function<void(const c10::OperatorHandle&, Stack&)>;

void implement(torch::Library& library, const std::string& op,
               std::initializer_list<c10::DispatchKey> keys, const Kernel& kernel);

/// From the default generator of this tensor's device.
at::Tensor new_seed(const at::Tensor& like);

template <class Call>
void draw_seed(Call& call) {
  if constexpr (requires { call.seed; }) {
    if (const at::Tensor& first = first_tensor(call).first; call.dropout_p > 0 && first.defined()) {
      call.seed = new_seed(first);
    }
  }
}

/// An operator whose arguments are fields of a record.
template <class Record>
struct Operator {
  explicit Operator(const std::string& name)
      : handle(c10::Dispatcher::singleton().findSchemaOrThrow(("attnops::" + name).c_str(), "")),
        signature(handle.schema()) {}

  Stack operator()(const Record& record) const {
    Stack stack;
    signature.push(stack, record);
    handle.callBoxed(stack);
    return stack;
  }

  c10::OperatorHandle handle;
  Signature<Record> signature;
};

/// A public operator returns only the first of its family's results.
template <class Results>
Results results_on(Stack stack) {
  Results results;
  auto next = stack.begin();
  for_each_tensor(results, [&](const Declaration&, at::Tensor& result) {
    if (next != stack.end()) {
      result = std::move(*next++).toTensor();
    }
  });
  return results;
}

template <class Results>
void push_results(const c10::OperatorHandle& op, Stack& stack, Results results) {
  const size_t end = stack.size() + op.schema().returns().size();
  for_each_tensor(results, [&](const Declaration&, at::Tensor& result) {
    if (stack.size() < end) {
      stack.emplace_back(std::move(result));
    }
  });
}

template <class Family>
typename Family::Results Dispatch<Family>::forward(const typename Family::Call& call) {
  static const Operator<typename Family::Call> op(Family::kForward);
  return results_on<typename Family::Results>(op(call));
}

template <class Family>
Tensors Dispatch<Family>::backward(const typename Family::Backward& backward) {
  static const Operator<typename Family::Backward> op(Family::kBackward);
  return with_absent(op(backward).back().toTensorVector(), backward.wanted);
}

/// What a public operator does. It draws the seed, so that the operator below it is pure.
template <class Family>
typename Family::Results run_call(typename Family::Call& call) {
  Family::check_above_autograd(call);
  draw_seed(call);
  return may_go_directly(call) ? forward_with_autograd<Family>(call, /*keeps_all=*/false)
                               : Dispatch<Family>::forward(call);
}

template <class Record>
void implement_autocast(torch::Library& library, const Signature<Record>& signature) {
  for (const c10::DeviceType device : {at::kCPU, at::kCUDA}) {
    implement(library, signature.op,
              {at::autocast::get_autocast_dispatch_key_from_device_type(device)},
              [=](const c10::OperatorHandle& op, Stack& stack) {
                const torch_internals::WithoutAutocast no_autocast;
                Record record = signature.pop(stack);
                cast_for_autocast(call_of(record), device);
                signature.push(stack, record);
                op.callBoxed(stack);
              });
  }
}

/// Defines a family's two pure operators, and the plain one that exporters put in the forward
/// operator's place. Stored programs hold these schemas, so they only ever grow at their ends.
template <class Family>
void define_family(torch::Library& library, const std::string& forward_schema,
                   const std::string& backward_schema, const std::string& plain_schema) {
  using c10::DispatchKey;
  using Call = typename Family::Call;
  using Backward = typename Family::Backward;
  using Results = typename Family::Results;
  const auto define = [&](const std::string& text, const std::vector<at::Tag>& tags) {
    c10::FunctionSchema schema = torch::schema(text.c_str());
    library.def(c10::FunctionSchema(schema), tags);
    return schema;
  };
  const Signature<Call> forward(define(forward_schema, {at::Tag::pt2_compliant_tag}));
  const Signature<Backward> backward(define(backward_schema, {at::Tag::pt2_compliant_tag}));
  const Signature<Call> plain(define(plain_schema, {}));
  forward.assert_complete();
  backward.assert_complete();
  plain.assert_complete();

  const auto implement_forward = [&](const Signature<Call>& signature,
                                     std::initializer_list<DispatchKey> keys,
                                     Results (*run)(Call&&)) {
    implement(library, signature.op, keys, [=](const c10::OperatorHandle& op, Stack& stack) {
      push_results(op, stack, run(signature.pop(stack)));
    });
  };
  const auto implement_backward = [&](std::initializer_list<DispatchKey> keys,
                                      Tensors (*run)(Backward&&)) {
    implement(library, backward.op, keys, [=](const c10::OperatorHandle&, Stack& stack) {
      Tensors gradients = run(with_whole_wanted(backward.pop(stack)));
      stack.emplace_back(without_absent(std::move(gradients)));
    });
  };

  // Every back end comes here, so that those without kernels get an error that says so.
  const auto devices = {DispatchKey::CompositeExplicitAutograd, DispatchKey::Meta};
  implement_forward(forward, devices, [](Call&& call) {
    return forward_on_device<Family>(call, /*keeps_all=*/true);
  });
  implement_backward(devices, [](Backward&& given) { return backward_on_device<Family>(given); });

  implement_forward(forward, {DispatchKey::Autograd}, [](Call&& call) {
    return forward_with_autograd<Family>(call, /*keeps_all=*/true);
  });
  implement_backward({DispatchKey::Autograd}, [](Backward&& given) {
    return backward_with_autograd<Family>(std::move(given));
  });

  implement_forward(forward, {DispatchKey::FuncTorchBatched}, [](Call&& call) {
    const auto run = [](const Call& each) { return tensors_of(Dispatch<Family>::forward(each)); };
    return with_tensors(Results(), run_for_samples<Family>(call, {}, run));
  });
  implement_backward({DispatchKey::FuncTorchBatched}, [](Backward&& given) {
    return run_for_samples<Family>(given, given.wanted, &Dispatch<Family>::backward);
  });

  // The results that only the backward operator reads are left unwritten.
  implement_forward(plain, {DispatchKey::CompositeImplicitAutograd}, [](Call&& call) {
    const Results unwritten = Family::allocate_results(call, Family::validate(call), true);
    return with_tensors(unwritten, Family::traceable_formula(call));
  });
  // A family that draws no seed needs no operator above its forward one, which is then public.
  if (!forward.op.starts_with('_')) {
    implement_autocast(library, forward);
  }
}

/// A public operator above a family's forward one. Its Arguments are the family's Call, or a record
/// whose method `lower` completes its `call` from its other fields.
template <class Family, class Arguments = typename Family::Call>
class PublicOperator {
 public:
  static void define(torch::Library& library, const std::string& text) {
    const Signature<Arguments> signature(torch::schema(text.c_str()));
    if (signature.takes("dropout_p")) {
      // Under any other alias analysis, TorchScript merges two identical calls and their masks.
      library.def(torch::schema(text.c_str(), c10::AliasAnalysisKind::CONSERVATIVE),
                  {at::Tag::pt2_compliant_tag, at::Tag::nondeterministic_seeded});
    } else {
      library.def(text.c_str(), {at::Tag::pt2_compliant_tag});
    }
    // The seed is drawn inside a vmap, whose `randomness` then applies.
    implement(library, signature.op,
              {c10::DispatchKey::CompositeImplicitAutograd, c10::DispatchKey::FuncTorchVmapMode},
              [=](const c10::OperatorHandle& op, Stack& stack) {
                Arguments arguments = signature.pop(stack);
                signature.require_tensors(arguments);
                push_results(op, stack, run(arguments));
              });
    implement_autocast(library, signature);
  }

  explicit PublicOperator(const std::string& name) : op_(name) {}

  /// For the C++ function of the same name.
  typename Family::Results operator()(Arguments&& arguments) const {
    const Signature<Arguments>& signature = op_.signature;
    signature.sign(arguments);
    refuse_options_of_others(signature.op, call_of(arguments),
                             [&](std::string_view name) { return signature.takes(name); });
    signature.require_tensors(arguments);
    return may_go_directly(arguments) ? run(arguments)
                                      : results_on<typename Family::Results>(op_(arguments));
  }

 private:
  static typename Family::Results run(Arguments& arguments) {
    if constexpr (requires { arguments.lower(); }) {
      arguments.lower();
    }
    return run_call<Family>(call_of(arguments));
  }

  Operator<Arguments> op_;
};

}  // namespace attnops::ops
