#include "ops/call.h"

#include "ops/check.h"

namespace attnops::ops {
namespace {

const char* schema_type(const at::Tensor&) {
  return "Tensor?";
}
const char* schema_type(const std::string&) {
  return "str";
}
const char* schema_type(const double&) {
  return "float";
}
const char* schema_type(const bool&) {
  return "bool";
}
const char* schema_type(const std::optional<double>&) {
  return "float?";
}
const char* schema_type(const std::optional<int64_t>&) {
  return "int?";
}
const char* schema_type(const c10::SymInt&) {
  return "SymInt";
}

template <class Field>
c10::IValue boxed(const Field& field) {
  if constexpr (std::is_same_v<Field, at::Tensor>) {
    return field.defined() ? c10::IValue(field) : c10::IValue();
  } else {
    return field;
  }
}

template <class Field>
void unbox(c10::IValue&& value, Field& field) {
  if (!value.isNone()) {
    field = std::move(value).to<Field>();
  }
}

size_t field_count() {
  size_t count = 0;
  const Call call;
  for_each_field(call, [&](std::string_view, const auto&) { ++count; });
  return count;
}

/// Calls visit(field, its index in the schema) for the fields that the schema names, and
/// other(name, field) for the rest.
template <class Self, class Visit, class Other>
void match_schema(Self& call, const c10::FunctionSchema& schema, const Visit& visit,
                  const Other& other) {
  const std::vector<c10::Argument>& arguments = schema.arguments();
  for_each_field(call, [&](std::string_view name, auto& field) {
    const auto argument = std::ranges::find(arguments, name, &c10::Argument::name);
    argument == arguments.end() ? other(name, field) : visit(field, argument - arguments.begin());
  });
}

}  // namespace

Call call_with(const char* op, const at::Tensor& query, const at::Tensor& key,
               const at::Tensor& value, const AttentionOptions& options) {
  Call call;
  call.op = op;
  call.query = query;
  call.key = key;
  call.value = value;
  call.attn_mask = options.attn_mask();
  call.dropout_p = options.dropout_p();
  call.is_causal = options.is_causal();
  call.scale = options.scale();
  call.enable_gqa = options.enable_gqa();
  call.score = options.score();
  call.score_weight = options.score_weight();
  call.softcap = options.softcap();
  call.window_left = options.window_left();
  call.window_right = options.window_right();
  call.align_end = options.align_end();
  call.relative_bias = options.relative_bias();
  call.alibi_slopes = options.alibi_slopes();
  call.query_offset = options.query_offset();
  call.query_lengths = options.query_lengths();
  call.key_lengths = options.key_lengths();
  return call;
}

std::string call_schema() {
  std::string schema;
  const Call call;
  for_each_field(call, [&](std::string_view name, const auto& field) {
    schema += fmt::format("{}{} {}", schema.empty() ? "" : ", ", schema_type(field), name);
  });
  return schema;
}

void push_call(torch::jit::Stack& stack, const Call& call) {
  for_each_field(call, [&](std::string_view, const auto& field) { stack.push_back(boxed(field)); });
}

Call pop_call(torch::jit::Stack& stack) {
  static const size_t count = field_count();
  Call call;
  size_t index = stack.size() - count;
  for_each_field(call,
                 [&](std::string_view, auto& field) { unbox(std::move(stack[index++]), field); });
  torch::jit::drop(stack, count);
  return call;
}

void push_public_call(torch::jit::Stack& stack, const c10::FunctionSchema& schema,
                      const Call& call) {
  const size_t first = stack.size();
  stack.resize(first + schema.arguments().size());
  match_schema(
      call, schema, [&](const auto& field, size_t index) { stack[first + index] = boxed(field); },
      [&]<class Field>(std::string_view name, const Field& field) {
        // Every option that some operator lacks is unset when it is None or 0.
        if constexpr (std::is_same_v<Field, at::Tensor>) {
          ATTNOPS_CHECK(call.op, !field.defined(), "{} is not an option of this operator, got {}",
                        name, shape_text(field));
        } else if constexpr (std::is_same_v<Field, double> || std::is_same_v<Field, c10::SymInt>) {
          ATTNOPS_CHECK(call.op, field == 0, "{} is not an option of this operator, got {}", name,
                        text(field));
        }
      });
}

Call pop_public_call(torch::jit::Stack& stack, const c10::FunctionSchema& schema) {
  Call call;
  call.op = schema.name().substr(schema.name().rfind(':') + 1);
  const size_t first = stack.size() - schema.arguments().size();
  match_schema(
      call, schema,
      [&](auto& field, size_t index) { unbox(std::move(stack[first + index]), field); },
      [](std::string_view, auto&) {});
  stack.resize(first);
  return call;
}

}  // namespace attnops::ops
