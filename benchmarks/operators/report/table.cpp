#include "operators/report/table.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

namespace attnops::bench {
namespace {

constexpr double kMibPerByte = 1.0 / (1 << 20);

std::string number_cell(std::optional<double> value, fmt::format_string<double> format,
                        double factor = 1) {
  return value ? fmt::format(format, *value * factor) : "-";
}

std::string time_cell(std::optional<double> seconds) {
  return number_cell(seconds, "{:.3f}", 1e3);
}

std::string memory_cell(std::optional<double> bytes) {
  return number_cell(bytes, "{:.1f}", kMibPerByte);
}

std::string share_cell(std::optional<double> share) {
  return number_cell(share, "{:.1f}%", 100);
}

std::string shape_cell(const Row& row) {
  const Shape& shape = row.problem.shape;
  return fmt::format("{},{},{},{},{}", shape.batch, shape.heads, shape.queries, shape.keys,
                     shape.head_size);
}

std::string verdict_cell(const Row& row) {
  const std::optional<bool> met = row.met();
  if (!met) {
    return "-";
  }
  return *met ? "met" : "MISSED";
}

std::string remarks_of(const Row& row) {
  std::string remarks =
      row.setup.layout == Layout::Bhld ? "" : "(" + name_of(row.setup.layout) + ") ";
  if (row.seconds_per_token) {
    remarks += fmt::format("{:.2f} us per token ", *row.seconds_per_token * 1e6);
  }
  return remarks + row.note;
}

std::string machine_lines(const Machine& machine, std::string_view bullet) {
  std::string text =
      fmt::format("{0}CPU: {1}\n{0}Threads: {2}\n", bullet, machine.cpu, machine.threads);
  std::istringstream build_info(machine.build_info);
  for (std::string line; std::getline(build_info, line);) {
    text += fmt::format("{}{}\n", bullet, line);
  }
  text += fmt::format("{}{}\n", bullet, machine.baseline.line());
  return text + fmt::format(
                    "{}FMA peak, GFLOP/s: float32 {:.0f} ({:.0f} on one thread), bfloat16 {:.0f}, "
                    "float64 {:.0f}\n\n",
                    bullet, machine.peak.float32 / 1e9, machine.peak.float32_on_one_thread / 1e9,
                    machine.peak.bfloat16 / 1e9, machine.peak.float64 / 1e9);
}

}  // namespace

Table::Table()
    : columns_{{"case", -15, [](const Row& row) { return row.name; }},
               {"B,H,L,S,D", -18, shape_cell},
               {"dtype", -8, [](const Row& row) { return name_of(row.setup.dtype); }},
               {"mode", -7, [](const Row& row) { return name_of(row.setup.mode); }}} {}

void Table::add(bool is_shown, Column column) {
  if (is_shown) {
    columns_.push_back(std::move(column));
  }
}

Table Table::for_speed(const Method& method) {
  const bool native = !method.ours_only;
  const bool extras = !method.time_only;
  const bool targets = method.with_targets;
  Table table;
  table.add(true, {"ours ms", 9, [](const Row& row) { return time_cell(row.ours.seconds); }});
  table.add(native, {"native ms", 9, [](const Row& row) { return time_cell(row.native.seconds); }});
  table.add(native, {"native way", -13, [](const Row& row) { return row.native_way; }});
  table.add(native,
            {"speed-up", 8, [](const Row& row) { return number_cell(row.ratio(), "{:.2f}x"); }});
  table.add(targets && native,
            {"target", 6, [](const Row& row) { return number_cell(row.target_ratio, "{:g}"); }});
  table.add(targets, {"of peak", 7, [](const Row& row) { return share_cell(row.share_of_peak); }});
  table.add(targets, {"peak target", 11,
                      [](const Row& row) { return share_cell(row.target_share_of_peak); }});
  table.add(targets, {"result", -6, verdict_cell});
  table.add(extras,
            {"ours MiB", 8, [](const Row& row) { return memory_cell(row.ours.peak_bytes); }});
  table.add(extras && native,
            {"native MiB", 10, [](const Row& row) { return memory_cell(row.native.peak_bytes); }});
  table.add(extras,
            {"ours err", 8, [](const Row& row) { return number_cell(row.ours.error, "{:.1e}"); }});
  table.add(extras && native, {"native err", 10, [](const Row& row) {
                                 return number_cell(row.native.error, "{:.1e}");
                               }});
  table.add(true, {"notes", -1, remarks_of});
  return table;
}

Table Table::for_memory(const Method& method) {
  Table table;
  table.add(true, {"ours MiB", 8, [](const Row& row) { return memory_cell(row.ours.peak_bytes); }});
  table.add(method.with_targets,
            {"limit MiB", 9, [](const Row& row) { return memory_cell(row.limit_bytes); }});
  table.add(method.with_targets, {"result", -6, verdict_cell});
  table.add(true, {"notes", -1, remarks_of});
  return table;
}

Table Table::for_scaling() {
  const auto column = [](const char* title, double Scaling::* figure,
                         fmt::format_string<double> format, double factor) {
    return Column{title, static_cast<int>(std::string_view(title).size()), [=](const Row& row) {
                    return row.scaling ? number_cell(*row.scaling.*figure, format, factor) : "-";
                  }};
  };
  Table table;
  table.columns_.insert(
      table.columns_.end(),
      {{"1 thread, ms", 12, [](const Row& row) { return time_cell(row.ours.seconds); }},
       column("busiest / mean", &Scaling::busiest_over_mean, "{:.2f}", 1),
       column("outside regions", &Scaling::serial_share, "{:.3f}%", 100),
       column("work / 1 thread's", &Scaling::added_work, "{:.2f}", 1),
       column("modelled efficiency", &Scaling::efficiency, "{:.0f}%", 100),
       {"notes", -1, remarks_of}});
  return table;
}

std::string Table::text_header(const Machine& machine) const {
  return machine_lines(machine, "") + text_line(&Column::title);
}

std::string Table::text_row(const Row& row) const {
  return text_line([&](const Column& column) { return column.cell(row); });
}

std::string Table::markdown(const Machine& machine, const std::vector<Row>& rows) const {
  std::string text = machine_lines(machine, "- ") + markdown_line(&Column::title);
  text += markdown_line([](const Column& column) { return column.width < 0 ? "---" : "---:"; });
  for (const Row& row : rows) {
    text += markdown_line([&](const Column& column) { return column.cell(row); });
  }
  return text;
}

std::string Table::text_line(const std::function<std::string(const Column&)>& text_of) const {
  std::string line;
  for (const Column& column : columns_) {
    line += column.width < 0 ? fmt::format("{:<{}} ", text_of(column), -column.width)
                             : fmt::format("{:>{}} ", text_of(column), column.width);
  }
  return line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
}

std::string Table::markdown_line(const std::function<std::string(const Column&)>& text_of) const {
  std::string line = "|";
  for (const Column& column : columns_) {
    line += " " + text_of(column) + " |";
  }
  return line + "\n";
}

std::string summary_of(const std::vector<Row>& rows) {
  int judged = 0;
  int met = 0;
  for (const Row& row : rows) {
    judged += row.met().has_value() ? 1 : 0;
    met += row.met().value_or(false) ? 1 : 0;
  }
  return judged == 0 ? "" : fmt::format("\n{} of {} rows met their targets\n", met, judged);
}

std::string worst_ratios(const Table& table, std::vector<Row> rows) {
  constexpr size_t kListed = 15;
  std::erase_if(rows, [](const Row& row) { return !row.ratio(); });
  if (rows.empty()) {
    return "";
  }
  const auto ratio_of = [](const Row& row) { return row.ratio().value_or(1); };
  std::ranges::sort(rows, {}, ratio_of);
  std::string text = "\nThe lowest speed-ups:\n";
  double log_sum = 0;
  for (size_t index = 0; index < rows.size(); ++index) {
    text += index < kListed ? table.text_row(rows[index]) : "";
    log_sum += std::log(ratio_of(rows[index]));
  }
  const auto under = [&](double bound) {
    return std::ranges::lower_bound(rows, bound, {}, ratio_of) - rows.begin();
  };
  return text +
         fmt::format(
             "\nOf {} speed-ups, {} are under 0.9 and {} under 0.95. Their geometric mean is "
             "{:.2f}.\n",
             rows.size(), under(0.9), under(0.95),
             std::exp(log_sum / static_cast<double>(rows.size())));
}

}  // namespace attnops::bench
