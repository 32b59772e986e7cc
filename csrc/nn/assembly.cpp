#include "nn/assembly.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <vector>

#include "nn/checks.h"
#include "nn/printing.h"
#include "nn/settings.h"

namespace attnops::nn::detail {
namespace {

/// A member of a module, and whether the module's options call for it.
struct Member {
  template <typename Holder>
  Member(const char* member_name, const Holder& holder, bool is_called_for = true)
      : name(member_name),
        module(holder.is_empty() ? nullptr : holder.get()),
        type(&typeid(typename Holder::ContainedType)),
        is_needed(is_called_for) {}

  const char* name;
  const torch::nn::Module* module;
  const std::type_info* type;
  bool is_needed;
};

/// No `forward` is virtual, so that of a subclass would never be called.
void check_type(const Checks& checks, const char* name, const torch::nn::Module& part,
                const std::type_info& type) {
  if (typeid(part) != type) {
    checks.require(false, name, " must be exactly a ", c10::demangle(type.name()), ", got a ",
                   c10::demangle(typeid(part).name()), ", whose own forward would never be called");
  }
}

void check_members(const Checks& checks, const torch::nn::Module& owner,
                   std::initializer_list<Member> members) {
  const auto children = owner.children();
  for (const auto& [name, module, type, is_needed] : members) {
    checks.require(is_needed == (module != nullptr), name, " must be ",
                   is_needed ? "a module" : "empty", " with these options, got ",
                   is_needed ? "an empty one" : "a module");
    const auto is_it = [own = module](const auto& child) { return child.get() == own; };
    checks.require(module == nullptr || std::ranges::any_of(children, is_it), name,
                   " must be the part that is registered under that name, got another. Write m->",
                   name, " = m->replace_module(\"", name, "\", part)");
    if (module != nullptr) {
      check_type(checks, name, *module, *type);
    }
  }
}

template <typename Value>
void require_as_built(const Checks& checks, const char* name, const Value& now,
                      const Value& built) {
  checks.require(now == built, "the option ", name, " shaped this module's parts, so it must stay ",
                 built, ", got ", now, ". Build a new module");
}

/// What the parts have now, by option. Several parts may share one.
using InUse = std::multimap<std::string_view, std::string>;

void add_to(InUse& in_use, const Settings& settings) {
  in_use.insert(settings.begin(), settings.end());
}

/// For an option that every call reads.
void take_as_is(InUse& in_use, const Settings& now, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (const auto found = now.find(name); found != now.end()) {
      in_use.insert(*found);
    }
  }
}

/// Each option that has changed since `built` must have its new value in all the parts that have
/// it. Only then is describe_parts(in_use, the options now) called, so the usual call builds no
/// text.
template <typename Options, typename Describe>
void check_options(const Checks& checks, const Options& options, const Options& built,
                   const Describe& describe_parts) {
  if (options == built) {
    return;
  }
  const Settings now = settings_of(options);
  Settings before = settings_of(built);
  InUse in_use;
  describe_parts(in_use, now);
  for (const auto& [name, value] : now) {
    const auto [first, last] = in_use.equal_range(name);
    const bool is_in_use =
        first != last &&
        std::all_of(first, last, [&own = value](const auto& part) { return part.second == own; });
    checks.require(value == before[name] || is_in_use, "the option ", name,
                   " shaped this module's parts, so it must stay ",
                   before[name].empty() ? "unused" : before[name], ", got ", value,
                   ". Build a new module, or give the parts that value too");
  }
}

/// For an EncoderLayerImpl or a DecoderLayerImpl.
template <typename Layer>
void describe_layer(InUse& in_use, const Settings& now, const Layer& layer,
                    std::initializer_list<const Norm*> norms) {
  add_to(in_use, settings_of(layer.self_attn->options));
  for (const Norm* norm : norms) {
    in_use.emplace("norm", name_of((*norm)->kind()));
    in_use.emplace("norm_eps", fmt::to_string((*norm)->eps()));
  }
  take_as_is(in_use, now, {"norm_first", "activation"});
}

template <typename Layer, typename Stack>
void check_stack(const Checks& checks, const Stack& stack, const StackOptions& built,
                 const char* layer_name) {
  check_members(checks, stack, {{"layers", stack.layers}});
  const auto registered = stack.layers->children();
  checks.require(std::ranges::equal(registered, *stack.layers),
                 "layers must hold the parts that are registered in it, got others. Write "
                 "layers->begin()[n] = layers->replace_module(std::to_string(n), part)");
  for (const auto& layer : registered) {
    checks.require(layer->template as<Layer>() != nullptr, "each of layers must be an ", layer_name,
                   ", got ", layer->name());
    check_type(checks, "each of layers", *layer, typeid(Layer));
  }
  check_options(checks, stack.options, built, [&](InUse& in_use, const Settings&) {
    for (const auto& layer : registered) {
      add_to(in_use, settings_of(layer->template as<Layer>()->options));
    }
    in_use.emplace("num_layers", fmt::to_string(registered.size()));
    in_use.emplace("final_norm", fmt::to_string(!stack.norm.is_empty()));
  });
  check_members(checks, stack, {{"norm", stack.norm, stack.options.final_norm()}});
}

/// For either kind of model.
template <typename Model>
void describe_vocabularies(InUse& in_use, const Model& model) {
  const auto& source = model.source_embedding ? model.source_embedding : model.target_embedding;
  if (source && model.target_embedding) {
    in_use.emplace("source_vocab_size", fmt::to_string(source->weight.size(0)));
    in_use.emplace("target_vocab_size", fmt::to_string(model.target_embedding->weight.size(0)));
  }
  if (model.output) {
    in_use.emplace("target_vocab_size", fmt::to_string(model.output->weight.size(0)));
  }
}

template <typename... Impls>
void check_as_any(const torch::nn::Module& module) {
  const auto check_as = [](const auto* typed) {
    if (typed != nullptr) {
      Assembly::check(*typed);
    }
  };
  (check_as(module.as<Impls>()), ...);
}

}  // namespace

void Assembly::check(const MultiheadAttentionImpl& module) {
  constexpr Checks kChecks("MultiheadAttention");
  const MultiheadAttentionOptions& options = module.options;
  const MultiheadAttentionOptions& built = module.built_with_;
  check_members(kChecks, module, {{"out_proj", module.out_proj}});
  check_options(kChecks, options, built, [&](InUse& in_use, const Settings& now) {
    kChecks.attention_options(options);
    take_as_is(in_use, now,
               {"dropout", "scale", "window_left", "window_right", "positions.rotary_base"});
    if (options.score() != "additive" && built.score() != "additive") {
      take_as_is(in_use, now, {"score"});
    }
    const auto has_table = [](const MultiheadAttentionOptions& each) {
      return each.positions().kind() != RelativePositions::kNone &&
             each.positions().kind() != RelativePositions::kRotary;
    };
    if (!has_table(options) && !has_table(built)) {
      take_as_is(in_use, now, {"positions.kind"});
    }
  });
}

void Assembly::check(const NeighborhoodAttentionImpl& module) {
  const Checks checks("NeighborhoodAttention");
  check_members(checks, module, {{"qkv", module.qkv}, {"proj", module.proj}});
  // Every call reads the other options, and the operator holds them against the tables' shapes.
  const NeighborhoodAttentionOptions& now = module.options;
  const NeighborhoodAttentionOptions& built = module.built_with_;
  require_as_built(checks, "embed_dim", now.embed_dim(), built.embed_dim());
  require_as_built(checks, "num_heads", now.num_heads(), built.num_heads());
  require_as_built(checks, "num_kv_heads", now.num_kv_heads().value_or(now.num_heads()),
                   built.num_kv_heads().value_or(built.num_heads()));
  require_as_built(checks, "bias", now.bias(), built.bias());
  require_as_built(checks, "relative_bias", now.relative_bias(), built.relative_bias());
}

void Assembly::check(const GraphAttentionImpl& module) {
  const Checks checks("GraphAttention");
  const GraphAttentionOptions& now = module.options;
  const GraphAttentionOptions& built = module.built_with_;
  require_as_built(checks, "input_dim", now.input_dim(), built.input_dim());
  require_as_built(checks, "head_dim", now.head_dim(), built.head_dim());
  require_as_built(checks, "num_heads", now.num_heads(), built.num_heads());
  require_as_built(checks, "kind", now.kind(), built.kind());
  require_as_built(checks, "edge_dim", now.edge_dim().value_or(0), built.edge_dim().value_or(0));
  require_as_built(checks, "source_dim", now.source_dim().value_or(0),
                   built.source_dim().value_or(0));
  require_as_built(checks, "bias", now.bias(), built.bias());
  check_members(checks, module,
                {{"query", module.query, now.kind() != "gat" || now.source_dim().has_value()},
                 {"key", module.key, now.kind() == "transformer"},
                 {"value", module.value},
                 {"edge", module.edge, now.edge_dim().has_value()}});
}

void Assembly::check(const PositionEmbeddingImpl& module) {
  check_options(
      Checks("PositionEmbedding"), module.options, module.built_with_,
      [&](InUse& in_use, const Settings& now) {
        if (!module.weight.defined() && module.options.kind() != AbsolutePositions::kLearned) {
          add_to(in_use, now);
        }
      });
}

void Assembly::check(const EncoderLayerImpl& module) {
  constexpr Checks kChecks("EncoderLayer");
  check_members(kChecks, module,
                {{"self_attn", module.self_attn},
                 {"linear1", module.linear1},
                 {"linear2", module.linear2},
                 {"norm1", module.norm1},
                 {"norm2", module.norm2}});
  check_options(kChecks, module.options, module.built_with_,
                [&](InUse& in_use, const Settings& now) {
                  describe_layer(in_use, now, module, {&module.norm1, &module.norm2});
                });
}

void Assembly::check(const DecoderLayerImpl& module) {
  constexpr Checks kChecks("DecoderLayer");
  check_members(kChecks, module,
                {{"self_attn", module.self_attn},
                 {"multihead_attn", module.multihead_attn},
                 {"linear1", module.linear1},
                 {"linear2", module.linear2},
                 {"norm1", module.norm1},
                 {"norm2", module.norm2},
                 {"norm3", module.norm3}});
  check_options(
      kChecks, module.options, module.built_with_, [&](InUse& in_use, const Settings& now) {
        describe_layer(in_use, now, module, {&module.norm1, &module.norm2, &module.norm3});
        // Cross-attention never has a window or positions.
        Settings cross = settings_of(module.multihead_attn->options);
        std::erase_if(cross, [](const auto& setting) {
          return setting.first.starts_with("window_") || setting.first.starts_with("positions.");
        });
        add_to(in_use, cross);
      });
}

void Assembly::check(const EncoderImpl& module) {
  check_stack<EncoderLayerImpl>(Checks("Encoder"), module, module.built_with_,
                                "attnops::nn::EncoderLayer");
}

void Assembly::check(const DecoderImpl& module) {
  check_stack<DecoderLayerImpl>(Checks("Decoder"), module, module.built_with_,
                                "attnops::nn::DecoderLayer");
}

void Assembly::check(const EncoderDecoderImpl& module) {
  constexpr Checks kChecks("EncoderDecoder");
  const EncoderDecoderOptions& options = module.options;
  check_members(kChecks, module,
                {{"target_embedding", module.target_embedding},
                 {"source_positions", module.source_positions},
                 {"target_positions", module.target_positions},
                 {"encoder", module.encoder},
                 {"decoder", module.decoder}});
  check_options(kChecks, options, module.built_with_, [&](InUse& in_use, const Settings& now) {
    add_to(in_use, settings_of(module.encoder->options.layer()));
    add_to(in_use, settings_of(module.decoder->options.layer()));
    describe_vocabularies(in_use, module);
    for (const PositionEmbedding* positions :
         {&module.source_positions, &module.target_positions}) {
      in_use.emplace("positions", name_of((*positions)->options.kind()));
      const bool has_own_length =
          positions == &module.source_positions && options.max_source_length();
      in_use.emplace(has_own_length ? "max_source_length" : "max_length",
                     fmt::to_string((*positions)->options.max_length()));
    }
    in_use.emplace("num_encoder_layers", fmt::to_string(module.encoder->options.num_layers()));
    in_use.emplace("num_decoder_layers", fmt::to_string(module.decoder->options.num_layers()));
    in_use.emplace("share_embeddings",
                   fmt::to_string(module.source_embedding.is_empty() && !options.source_dim()));
    in_use.emplace("tie_output", fmt::to_string(module.output.is_empty()));
    take_as_is(in_use, now, {"scale_embeddings", "scale_tied_logits"});
  });
  const std::optional<int64_t> source_dim = options.source_dim();
  check_members(
      kChecks, module,
      {{"source_embedding", module.source_embedding, !options.share_embeddings() && !source_dim},
       {"source_projection", module.source_projection,
        source_dim && source_dim != options.layer().embed_dim()},
       {"output", module.output, !options.tie_output()}});
}

void Assembly::check(const LanguageModelImpl& module) {
  constexpr Checks kChecks("LanguageModel");
  check_members(
      kChecks, module,
      {{"embedding", module.embedding}, {"positions", module.positions}, {"stack", module.stack}});
  check_options(
      kChecks, module.options, module.built_with_, [&](InUse& in_use, const Settings& now) {
        add_to(in_use, settings_of(module.stack->options));
        in_use.emplace("vocab_size", fmt::to_string(module.embedding->weight.size(0)));
        if (module.output) {
          in_use.emplace("vocab_size", fmt::to_string(module.output->weight.size(0)));
        }
        in_use.emplace("positions", name_of(module.positions->options.kind()));
        in_use.emplace("max_length", fmt::to_string(module.positions->options.max_length()));
        in_use.emplace("tie_output", fmt::to_string(module.output.is_empty()));
        take_as_is(in_use, now, {"scale_embeddings"});
      });
  check_members(kChecks, module, {{"output", module.output, !module.options.tie_output()}});
}

void Assembly::check(const RecurrentEncoderDecoderImpl& module) {
  constexpr Checks kChecks("RecurrentEncoderDecoder");
  check_options(
      kChecks, module.options, module.built_with_, [&](InUse& in_use, const Settings& now) {
        describe_vocabularies(in_use, module);
        if (module.attention) {
          in_use.emplace("score", module.attention->options.score());
          in_use.emplace("num_heads", fmt::to_string(module.attention->options.num_heads()));
        }
        take_as_is(in_use, now, {"dropout"});
      });
  check_members(kChecks, module,
                {{"source_embedding", module.source_embedding},
                 {"target_embedding", module.target_embedding},
                 {"forward_encoder", module.forward_encoder},
                 {"backward_encoder", module.backward_encoder},
                 {"bridge", module.bridge},
                 {"attention", module.attention, module.options.score().has_value()},
                 {"decoder", module.decoder},
                 {"readout", module.readout},
                 {"output", module.output}});
}

void Assembly::check_any(const torch::nn::Module& module) {
  check_as_any<MultiheadAttentionImpl, NeighborhoodAttentionImpl, GraphAttentionImpl,
               PositionEmbeddingImpl, EncoderLayerImpl, DecoderLayerImpl, EncoderImpl, DecoderImpl,
               EncoderDecoderImpl, LanguageModelImpl, RecurrentEncoderDecoderImpl>(module);
}

void Assembly::check_tree(const torch::nn::Module& module) {
  check_any(module);
  for (const auto& child : module.children()) {
    check_tree(*child);
  }
}

}  // namespace attnops::nn::detail
