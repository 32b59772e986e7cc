#pragma once

#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>

#include <initializer_list>
#include <memory>
#include <string>

namespace attnops::script {

/// Builds the TorchScript twin of one torch::nn module. Tracing would bake in sizes and unroll
/// loops, so the methods are written as source, and the options become attributes that it reads.
class Builder {
 public:
  /// Starts with copies of the module's own parameters, and no children.
  Builder(const torch::nn::Module& module, const std::string& type_name);

  /// Starts the twin of a child. The caller finishes it and passes it to `add`.
  Builder child(const std::string& name, const std::string& type_name) const;
  bool has_child(const std::string& name) const;
  const torch::nn::Module& original() const { return *original_; }
  const torch::jit::Module& twin() const { return twin_; }

  Builder& add(const Builder& child);
  /// Children of the stock kinds, each with a `forward`, where the module has them.
  Builder& add_linears(std::initializer_list<const char*> names);
  Builder& add_embeddings(std::initializer_list<const char*> names);

  Builder& set(const std::string& name, const c10::IValue& value);
  /// Sets to None each of these that is not there yet. TorchScript compiles only the taken side
  /// of `if self.name is None`.
  Builder& none_if_absent(std::initializer_list<const char*> names);
  /// Compiles methods, which may call `torch.*`, `attnops.*` and those of the children.
  Builder& define(const std::string& source);
  /// The twin of a whole model, with any adapters merged into its weights.
  torch::jit::Module finish() const;

 private:
  Builder(const torch::nn::Module& module, const std::string& type_name, std::string name,
          const std::shared_ptr<torch::jit::CompilationUnit>& unit);

  const torch::nn::Module* original_;
  std::string name_;  // in the parent
  torch::jit::Module twin_;
};

}  // namespace attnops::script
