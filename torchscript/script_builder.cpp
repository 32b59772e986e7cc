#include "script_builder.h"

#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/frontend/sugared_value.h>
#include <torch/nn/modules/embedding.h>

#include <utility>

#include "nn/layers/adapters.h"
#include "nn/weights/running_parameters.h"

namespace attnops::script {
namespace {

/// LibTorch's own resolver knows the operators under `torch.` alone.
class OperatorResolver : public torch::jit::NativeResolver {
 public:
  std::shared_ptr<torch::jit::SugaredValue> resolveValue(
      const std::string& name, torch::jit::GraphFunction& function,
      const torch::jit::SourceRange& location) override {
    if (name == "attnops") {
      return std::make_shared<torch::jit::BuiltinModule>(name);
    }
    return NativeResolver::resolveValue(name, function, location);
  }
};

}  // namespace

Builder::Builder(const torch::nn::Module& module, const std::string& type_name)
    : Builder(module, type_name, "", std::make_shared<torch::jit::CompilationUnit>()) {}

Builder::Builder(const torch::nn::Module& module, const std::string& type_name, std::string name,
                 const std::shared_ptr<torch::jit::CompilationUnit>& unit)
    : original_(&module),
      name_(std::move(name)),
      twin_("__torch__.attnops." + type_name, unit, /*shouldMangle=*/true) {
  set("training", false);
  for (const auto& parameter : nn::detail::running_parameters("to_torchscript", module)) {
    twin_.register_parameter(parameter.key(),
                             parameter->detach().clone().requires_grad_(parameter->requires_grad()),
                             /*is_buffer=*/false);
  }
}

Builder Builder::child(const std::string& name, const std::string& type_name) const {
  return {*original_->named_children()[name], type_name, name, twin_.type()->compilation_unit()};
}

bool Builder::has_child(const std::string& name) const {
  return original_->named_children().contains(name);
}

Builder& Builder::add(const Builder& child) {
  twin_.register_module(child.name_, child.twin_);
  return *this;
}

Builder& Builder::add_linears(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (has_child(name)) {
      add(child(name, "Linear").none_if_absent({"bias"}).define(R"(
def forward(self, x: Tensor) -> Tensor:
    return attnops.linear(x, self.weight, self.bias)
)"));
    }
  }
  return none_if_absent(names);
}

Builder& Builder::add_embeddings(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (has_child(name)) {
      Builder twin = child(name, "Embedding");
      const auto& options = twin.original().as<torch::nn::Embedding>()->options;
      TORCH_CHECK(!options.max_norm(), "attnops::to_torchscript: ", name,
                  " must have no max_norm, got ", *options.max_norm());
      twin.set("padding_idx", options.padding_idx().value_or(-1))
          .set("scale_grad_by_freq", options.scale_grad_by_freq())
          .set("sparse", options.sparse());
      add(twin.define(R"(
def forward(self, tokens: Tensor, is_real: Optional[Tensor]) -> Tensor:
    if is_real is not None:
        tokens = tokens * is_real
    return torch.embedding(self.weight, tokens, self.padding_idx, self.scale_grad_by_freq,
                           self.sparse)
)"));
    }
  }
  return none_if_absent(names);
}

Builder& Builder::set(const std::string& name, const c10::IValue& value) {
  twin_.register_attribute(name, value.isTensor() ? c10::TensorType::get() : value.type(), value);
  return *this;
}

Builder& Builder::none_if_absent(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (!twin_.hasattr(name)) {
      set(name, c10::IValue());
    }
  }
  return *this;
}

Builder& Builder::define(const std::string& source) {
  twin_.define(source, std::make_shared<OperatorResolver>());
  return *this;
}

torch::jit::Module Builder::finish() const {
  nn::StateDict copies;
  for (const auto& [name, parameter] : twin_.named_parameters()) {
    copies[name] = parameter;
  }
  nn::detail::for_each_adapter(*original_,
                               [&](const auto& name, const auto& adapters, const auto& site) {
                                 adapters.merge_into(copies.at(name), site);
                               });
  return twin_;
}

}  // namespace attnops::script
