#include "operators/report/json_report.h"

#include <cmath>
#include <nlohmann/json.hpp>

namespace attnops::bench {
namespace {

using Json = nlohmann::ordered_json;

template <typename Value>
Json or_null(const std::optional<Value>& value) {
  return value ? Json(*value) : Json();
}

Json json_of(const Figures& figures) {
  // JSON would write NaN or infinity as null, which reads as "not measured".
  const bool is_finite = std::isfinite(figures.error.value_or(0));
  return {{"seconds", or_null(figures.seconds)},
          {"peak_bytes", or_null(figures.peak_bytes)},
          {"error", is_finite ? or_null(figures.error) : Json("not finite")}};
}

Json json_of(const Scaling& scaling) {
  return {{"busiest_over_mean", scaling.busiest_over_mean},
          {"serial_share", scaling.serial_share},
          {"added_work", scaling.added_work},
          {"modelled_efficiency", scaling.efficiency}};
}

Json options_json(const Problem& problem) {
  return {{"key_heads", problem.key_head_count()},
          {"score", name_of(problem.score)},
          {"mask", name_of(problem.mask)},
          {"causal", problem.causal},
          {"align_end", problem.align_end},
          {"window", or_null(problem.window)},
          {"dropout", problem.dropout},
          {"softcap", or_null(problem.softcap)},
          {"relative_bias", or_null(problem.relative_reach)},
          {"alibi", problem.alibi},
          {"lengths", problem.lengths},
          {"packed", problem.op == Operator::Packed}};
}

Json json_of(const Row& row) {
  const Shape& shape = row.problem.shape;
  return {{"case", row.name},
          {"shape", {shape.batch, shape.heads, shape.queries, shape.keys, shape.head_size}},
          {"options", options_json(row.problem)},
          {"dtype", name_of(row.setup.dtype)},
          {"mode", name_of(row.setup.mode)},
          {"layout", name_of(row.setup.layout)},
          {"ours", json_of(row.ours)},
          {"native", json_of(row.native)},
          {"native_way", row.native_way},
          {"trial_seconds", row.trial_seconds},
          {"ratio", or_null(row.ratio())},
          {"target_ratio", or_null(row.target_ratio)},
          {"limit_bytes", or_null(row.limit_bytes)},
          {"met", or_null(row.met())},
          {"share_of_peak", or_null(row.share_of_peak)},
          {"target_share_of_peak", or_null(row.target_share_of_peak)},
          {"seconds_per_token", or_null(row.seconds_per_token)},
          {"scaling", row.scaling ? json_of(*row.scaling) : Json()},
          {"note", row.note}};
}

}  // namespace

std::string json_report(const Machine& machine, const std::vector<Row>& rows) {
  Json report{{"cpu", machine.cpu},
              {"threads", machine.threads},
              {"build_info", machine.build_info},
              {"baseline", machine.baseline.name},
              {"baseline_note", machine.baseline.note},
              {"peak_flops",
               {{"float32", machine.peak.float32},
                {"float32_on_one_thread", machine.peak.float32_on_one_thread},
                {"bfloat16", machine.peak.bfloat16},
                {"float64", machine.peak.float64}}},
              {"rows", Json::array()}};
  for (const Row& row : rows) {
    report["rows"].push_back(json_of(row));
  }
  return report.dump(2) + "\n";
}

}  // namespace attnops::bench
