#pragma once

#include <functional>
#include <string>
#include <vector>

#include "operators/measure/machine.h"
#include "operators/measure/measure.h"
#include "operators/report/row.h"

namespace attnops::bench {

/// Formats rows for a terminal or as Markdown. Widths are fixed, so a row can print when it ends.
class Table {
 public:
  static Table for_speed(const Method& method);
  static Table for_memory(const Method& method);
  static Table for_scaling();

  std::string text_header(const Machine& machine) const;
  std::string text_row(const Row& row) const;
  std::string markdown(const Machine& machine, const std::vector<Row>& rows) const;

 private:
  struct Column {
    std::string title;
    /// Negative to align left, as in printf.
    int width;
    std::function<std::string(const Row&)> cell;
  };

  /// Starts with the columns that say what a row is.
  Table();
  void add(bool is_shown, Column column);
  std::string text_line(const std::function<std::string(const Column&)>& text_of) const;
  std::string markdown_line(const std::function<std::string(const Column&)>& text_of) const;

  std::vector<Column> columns_;
};

/// How many rows met their targets; empty if none had one.
std::string summary_of(const std::vector<Row>& rows);

/// The spread of the ratios, and the rows with the lowest.
std::string worst_ratios(const Table& table, std::vector<Row> rows);

}  // namespace attnops::bench
