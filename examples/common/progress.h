#pragma once

#include <cstdint>
#include <string>

namespace examples {

/// Such as "1:05".
std::string as_clock_time(double seconds);

/// Shows on standard output how far training has come. A terminal gets a bar that redraws itself,
/// and that any other output replaces. A log gets a line at each tenth, and at least each minute.
class ProgressReport {
 public:
  /// `share` is the part of the budget that is spent, from 0 to 1, and `seconds` the time that it
  /// took. A resumed run starts with both above 0.
  ProgressReport(double share, double seconds);
  ProgressReport(const ProgressReport&) = delete;
  ProgressReport& operator=(const ProgressReport&) = delete;
  /// Erases an unfinished bar, so that an error's message has the line to itself.
  ~ProgressReport();

  void record_step(double share, double seconds, int64_t step, double loss);

 private:
  struct Moment {
    double share;
    double seconds;
  };

  bool is_due(Moment now) const;

  bool has_bar_;
  Moment start_;
  Moment last_shown_;
  // Since last_shown_.
  int64_t steps_ = 0;
  double loss_sum_ = 0;
};

}  // namespace examples
