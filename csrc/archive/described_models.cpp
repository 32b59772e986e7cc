#include "archive/described_models.h"

#include "archive/field_text.h"
#include "archive/option_fields.h"
#include "attnops/nn/decoder_layer.h"
#include "attnops/nn/encoder_layer.h"
#include "nn/weights/packed_weights.h"
#include "torch_internals/random_fills.h"

namespace attnops::archive {
namespace {

/// By the index in Model.
constexpr std::array kModelNames{"EncoderDecoder", "RecurrentEncoderDecoder", "LanguageModel"};

/// Visits a model's parts, either to describe them or to build them, so that the two cannot drift
/// apart. To build a module is to construct it from its options, and then to replace each part that
/// this gave it by the one that is described.
class Walk {
 public:
  static Walk describing(Description& description) { return {description, &description, ""}; }
  static Walk building(const Description& description) { return {description, nullptr, ""}; }

  template <typename Value>
  void field(const std::string& name, Value& value) const {
    if constexpr (std::is_same_v<Value, nn::LayerOptions> ||
                  std::is_same_v<Value, nn::RelativePositionOptions>) {
      within(name).fields(value);
    } else if (!is_building()) {
      written_->set(path_ + name, field_text(value));
    } else if (!description_->predates(path_ + name)) {
      if (const std::string& text = description_->get(path_ + name); !read_field(text, value)) {
        refuse_as_damaged(fmt::format(R"({}{} cannot be "{}")", path_, name, text));
      }
    }
  }

  void visit(nn::EncoderDecoder& model) const {
    options_of(model, nn::EncoderDecoderOptions(0, 0, {0, 0}));
    part(model, "source_embedding", model->source_embedding);
    part(model, "source_projection", model->source_projection);
    part(model, "target_embedding", model->target_embedding);
    part(model, "source_positions", model->source_positions);
    part(model, "target_positions", model->target_positions);
    part(model, "source_norm", model->source_norm);
    part(model, "target_norm", model->target_norm);
    part(model, "encoder", model->encoder);
    part(model, "decoder", model->decoder);
    part(model, "output", model->output);
  }

  void visit(nn::RecurrentEncoderDecoder& model) const {
    options_of(model, nn::RecurrentEncoderDecoderOptions(0, 0, 0));
    part(model, "source_embedding", model->source_embedding);
    part(model, "target_embedding", model->target_embedding);
    part(model, "forward_encoder", model->forward_encoder);
    part(model, "backward_encoder", model->backward_encoder);
    part(model, "bridge", model->bridge);
    part(model, "attention", model->attention);
    part(model, "decoder", model->decoder);
    part(model, "readout", model->readout);
    part(model, "output", model->output);
  }

  void visit(nn::LanguageModel& model) const {
    options_of(model, nn::LanguageModelOptions(0, {0, 0}));
    part(model, "embedding", model->embedding);
    part(model, "positions", model->positions);
    part(model, "stack", model->stack);
    part(model, "output", model->output);
  }

 private:
  Walk(const Description& description, Description* written, std::string path)
      : description_(&description), written_(written), path_(std::move(path)) {}

  bool is_building() const { return written_ == nullptr; }
  Walk within(const std::string& name) const {
    return {*description_, written_, path_ + name + "."};
  }

  void fields(auto& options) const {
    for_each_field(options, [this](const char* name, auto& value) { this->field(name, value); });
  }

  /// `blank` has the defaults. When describing, `actual` has the module's.
  template <typename Options>
  Options transferred(Options blank, Options actual) const {
    const Walk own = within("options");
    if (!is_building()) {
      own.fields(actual);
    }
    Walk(*description_, nullptr, own.path_).fields(blank);
    TORCH_INTERNAL_ASSERT(is_building() || blank == actual, "option_fields.h must name all of ",
                          path_, "options");
    return blank;
  }

  template <typename Holder, typename Options>
  void options_of(Holder& module, const Options& blank) const {
    rebuild(module, transferred(blank, is_building() ? blank : module->options));
  }

  template <typename Holder, typename Options>
  void rebuild(Holder& module, const Options& options) const {
    if (is_building()) {
      module = Holder(options);
    }
  }

  /// The owner's options say whether it has the part.
  template <typename Owner, typename Holder>
  void part(Owner& owner, const std::string& name, Holder& member) const {
    if (member) {
      within(name).visit(member);
      if (is_building()) {
        owner->replace_module(name, member);
      }
    }
  }

  /// `actual` when describing, and the stored value when building.
  template <typename Value>
  Value value_of(const char* name, Value actual) const {
    field(name, actual);
    return actual;
  }

  template <typename Layer, typename Stack>
  void visit_stack(Stack& stack) const {
    const auto actual =
        nn::StackOptions(stack->options).num_layers(std::ssize(*stack->layers)).recompute(false);
    rebuild(stack, transferred(nn::StackOptions({0, 0}, 0), actual));
    for (int64_t index = 0; index < std::ssize(*stack->layers); ++index) {
      std::shared_ptr<torch::nn::Module>& listed = stack->layers->begin()[index];
      Layer layer(std::dynamic_pointer_cast<typename Layer::ContainedType>(listed));
      within("layers").part(stack->layers, std::to_string(index), layer);
      if (is_building()) {
        listed = layer.ptr();
      }
    }
    part(stack, "norm", stack->norm);
  }
  void visit(nn::Encoder& stack) const { visit_stack<nn::EncoderLayer>(stack); }
  void visit(nn::Decoder& stack) const { visit_stack<nn::DecoderLayer>(stack); }

  void visit_layer(auto& layer) const {
    options_of(layer, nn::LayerOptions(0, 0));
    part(layer, "self_attn", layer->self_attn);
    part(layer, "linear1", layer->linear1);
    part(layer, "linear2", layer->linear2);
    part(layer, "norm1", layer->norm1);
    part(layer, "norm2", layer->norm2);
  }
  void visit(nn::EncoderLayer& layer) const { visit_layer(layer); }
  void visit(nn::DecoderLayer& layer) const {
    visit_layer(layer);
    part(layer, "multihead_attn", layer->multihead_attn);
    part(layer, "norm3", layer->norm3);
  }

  void visit(nn::MultiheadAttention& attention) const {
    options_of(attention, nn::MultiheadAttentionOptions(0, 0));
    part(attention, "out_proj", attention->out_proj);
  }

  void visit(nn::PositionEmbedding& positions) const {
    options_of(positions, nn::PositionEmbeddingOptions(nn::AbsolutePositions::kNone, 0));
  }

  void visit(nn::Norm& norm) const {
    rebuild(norm, nn::LayerOptions(value_of("width", norm->weight.size(0)), 1)
                      .norm(value_of("kind", norm->kind()))
                      .norm_eps(value_of("eps", norm->eps()))
                      .bias(value_of("has_bias", norm->bias.defined())));
  }

  void visit(torch::nn::Linear& linear) const {
    rebuild(linear, torch::nn::LinearOptions(value_of("inputs", linear->weight.size(1)),
                                             value_of("outputs", linear->weight.size(0)))
                        .bias(value_of("has_bias", linear->bias.defined())));
  }

  /// Its other options change only gradients, but for max_norm, which to_torchscript refuses.
  void visit(torch::nn::Embedding& table) const {
    rebuild(table, torch::nn::EmbeddingOptions(value_of("rows", table->weight.size(0)),
                                               value_of("width", table->weight.size(1))));
  }

  void visit(torch::nn::GRUCell& cell) const {
    rebuild(cell, torch::nn::GRUCellOptions(value_of("inputs", cell->weight_ih.size(1)),
                                            value_of("width", cell->weight_hh.size(1)))
                      .bias(value_of("has_bias", cell->bias_ih.defined())));
  }

  const Description* description_;
  Description* written_;  // the same, or null when building
  std::string path_;      // empty, or with a dot at its end
};

void describe_precisions(const torch::nn::Module& module, const std::string& path,
                         Description& description) {
  if (const auto* packable = dynamic_cast<const nn::detail::HoldsPackedWeights*>(&module)) {
    const auto& packed = packable->packed_weights;
    description.set(path + "precision", packed ? packed->precision : "float32");
  }
  for (const auto& child : module.named_children()) {
    describe_precisions(*child.value(), path + child.key() + ".", description);
  }
}

void pack_from(torch::nn::Module& module, const std::string& path, const Description& description,
               const PackAt& pack) {
  if (auto* part = dynamic_cast<nn::detail::HoldsPackedWeights*>(&module)) {
    const std::string& precision = description.get(path + "precision");
    nn::detail::pack_part(*part, precision,
                          [&](const auto& matrix) { return pack(matrix, precision); });
  }
  for (const auto& child : module.named_children()) {
    pack_from(*child.value(), path + child.key() + ".", description, pack);
  }
}

}  // namespace

torch::nn::Module& module_of(Model& model) {
  return std::visit([](auto& holder) -> torch::nn::Module& { return *holder; }, model);
}

Description describe(Model model) {
  Description description;
  description.set("model", kModelNames.at(model.index()));
  std::visit([&](auto& holder) { Walk::describing(description).visit(holder); }, model);
  describe_precisions(module_of(model), "", description);
  return description;
}

Model build_unfilled(const Description& description) {
  const std::array<Model, kModelNames.size()> empty{nn::EncoderDecoder(nullptr),
                                                    nn::RecurrentEncoderDecoder(nullptr),
                                                    nn::LanguageModel(nullptr)};
  const std::string& name = description.get("model");
  const size_t index = std::ranges::find(kModelNames, name) - kModelNames.begin();
  if (index == kModelNames.size()) {
    refuse_as_damaged(fmt::format(R"(model cannot be "{}")", name));
  }
  Model model = empty.at(index);
  const torch_internals::WithoutRandomFills unfilled;
  std::visit([&](auto& holder) { Walk::building(description).visit(holder); }, model);
  module_of(model).eval();
  return model;
}

void pack_as_described(Model& model, const Description& description, const PackAt& pack) {
  pack_from(module_of(model), "", description, pack);
}

}  // namespace attnops::archive
