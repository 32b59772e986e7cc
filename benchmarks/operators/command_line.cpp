#include "operators/command_line.h"

#include <CLI/CLI.hpp>
#include <cmath>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include "common/baseline.h"
#include "operators/cases/sweep.h"

namespace attnops::bench {
namespace {

/// Keeps the product of any two sizes far from overflow.
constexpr int64_t kLargestSize = 1 << 24;

/// Accepts the names of `values`, and passes on the numbers from which CLI11 reads an enum.
template <typename Enum>
CLI::Validator one_of(std::initializer_list<Enum> values) {
  std::map<std::string, int> numbers;
  std::string names;
  for (const Enum value : values) {
    numbers[name_of(value)] = static_cast<int>(value);
    names += (names.empty() ? "" : "|") + name_of(value);
  }
  const auto to_number = [=](std::string& text) -> std::string {
    if (!numbers.contains(text)) {
      return "'" + text + "' is not one of " + names;
    }
    text = std::to_string(numbers.at(text));
    return "";
  };
  return {to_number, names};
}

/// CLI::Range lets NaN through.
CLI::Validator real_in(double least, double most) {
  const CLI::Range range(least, most);
  const auto check = [=](const std::string& text) {
    return std::isnan(std::strtod(text.c_str(), nullptr)) ? "'" + text + "' is not a number"
                                                          : range(text);
  };
  return {check, range.get_description()};
}

/// --shape, and the flags that go with it.
class ShapeFlags {
 public:
  explicit ShapeFlags(CLI::App& app) {
    const std::string group = "Your own shape";
    const CLI::Range positive(int64_t{1}, kLargestSize);
    const CLI::Range natural(int64_t{0}, kLargestSize);
    shape_ = app.add_option("--shape", sizes_, "Batch, heads, queries, keys and head size")
                 ->delimiter(',')
                 ->check(positive.description(""))
                 ->type_name("B,H,L,S,D")
                 ->group(group);
    const auto option = [&](const char* name, auto& value, const char* help) {
      return app.add_option(name, value, help)->needs(shape_)->group(group);
    };
    const auto flag = [&](const char* name, bool& value, const char* help) {
      return app.add_flag(name, value, help)->needs(shape_)->group(group);
    };
    flag("--causal", problem_.causal, "Hide later keys");
    flag("--align-end", problem_.align_end, "Put the last query at the last key");
    option("--window", problem_.window, "Keys seen on each side")->check(natural);
    option("--dropout", problem_.dropout, "Dropout probability")->check(real_in(0, 1));
    option("--key-heads", problem_.key_heads, "Key and value heads; divides H")->check(positive);
    option("--score", problem_.score, "Score function")
        ->transform(one_of({Score::Dot, Score::Cosine, Score::Additive}));
    option("--softcap", problem_.softcap, "Bound on the scores")->check(real_in(1e-3, 1e4));
    option("--relative-bias", problem_.relative_reach, "R of a learned (H, 2R+1) bias")
        ->check(CLI::Range(0, 1 << 16));
    flag("--alibi", problem_.alibi, "Add ALiBi's distance penalty");
    CLI::Option* mask =
        option("--mask", problem_.mask, "A bool mask, or a float bias")
            ->transform(one_of({Mask::Padding, Mask::Random, Mask::BlockDiagonal, Mask::Learned,
                                Mask::Bias, Mask::TransposedBias, Mask::Rows, Mask::PerSample}));
    CLI::Option* lengths = option("--shortest", shortest_, "Spread the lengths from this to L = S")
                               ->check(positive)
                               ->excludes(mask);
    flag("--packed", packed_, "Store those sequences without padding")->needs(lengths);
  }

  CLI::Option* shape_option() const { return shape_; }

  Problem problem() const {
    if (sizes_.size() != 5) {
      throw std::invalid_argument("--shape: expected five sizes, B,H,L,S,D, but got " +
                                  std::to_string(sizes_.size()));
    }
    Problem problem = problem_;
    problem.shape = {sizes_[0], sizes_[1], sizes_[2], sizes_[3], sizes_[4]};
    problem.op = packed_ ? Operator::Packed : Operator::Attention;
    const Shape& shape = problem.shape;
    if (shape.heads % problem.key_head_count() != 0) {
      throw std::invalid_argument("--key-heads: " + std::to_string(problem.key_head_count()) +
                                  " does not divide H = " + std::to_string(shape.heads));
    }
    if (shortest_) {
      if (shape.queries != shape.keys || *shortest_ > shape.queries) {
        throw std::invalid_argument("--shortest: needs L = S, and must not exceed them");
      }
      problem.lengths = spread_lengths(shape.batch, *shortest_, shape.queries);
    }
    return problem;
  }

 private:
  CLI::Option* shape_;
  std::vector<int64_t> sizes_;
  Problem problem_{};
  std::optional<int64_t> shortest_;
  bool packed_ = false;
};

}  // namespace

std::variant<Settings, int> parse_command_line(int argc, char** argv) {
  CLI::App app("Times attnops against the fastest way that stock LibTorch offers.",
               "attnops_bench");
  app.footer("Groups and their cases:\n" + list_cases(speed_groups()) + "\nWith --memory:\n" +
             list_cases({memory_group()}) + "\n\n" + kBaselineHelp);
  Settings settings;
  std::vector<std::string> names;
  bool quick = false;

  const auto list = [&](const char* name, auto& values, const char* help) {
    return app.add_option(name, values, help)->delimiter(',');
  };
  CLI::Option* cases = list("--case", names, "Cases, groups or 'all' (default: the main cases)");
  CLI::Option* dtypes =
      list("--dtype", settings.dtypes, "One or more (default: float32)")
          ->transform(one_of({Dtype::Float32, Dtype::BFloat16, Dtype::Float16, Dtype::Float64}));
  CLI::Option* modes =
      list("--mode", settings.modes, "train is forward plus backward (default: both)")
          ->transform(one_of({Mode::Forward, Mode::Train}));
  CLI::Option* layouts =
      list("--layout", settings.layouts, "Order of the axes in memory (default: bhld)")
          ->transform(
              one_of({Layout::Bhld, Layout::Blhd, Layout::Lbhd, Layout::Bhds, Layout::Sliced}));
  app.add_option("--threads", settings.threads, "Threads for both sides")
      ->check(CLI::Range(1, 1024))
      ->capture_default_str();
  CLI::Option* seconds = app.add_option("--seconds", settings.method.seconds,
                                        "Time for each row; at least 3 rounds run")
                             ->check(real_in(0, 3600))
                             ->capture_default_str();
  CLI::Option* ours_only =
      app.add_flag("--ours-only", settings.method.ours_only, "Do not run native");
  CLI::Option* time_only =
      app.add_flag("--time-only", settings.method.time_only, "Skip the memory and error columns");
  app.add_option("--json", settings.json_path, "Also write the results as JSON")->type_name("FILE");
  app.add_option("--markdown", settings.markdown_path, "Also write the table as Markdown")
      ->type_name("FILE");
  ShapeFlags shape_flags(app);
  CLI::Option* shape = shape_flags.shape_option()->excludes(cases);
  CLI::Option* memory =
      app.add_flag("--memory", settings.memory, "Measure the memory of training, with each option")
          ->excludes(shape, dtypes, modes, seconds, time_only);
  CLI::Option* scaling =
      app.add_flag("--scaling", settings.scaling,
                   "Model the efficiency on --threads threads, from times on one")
          ->excludes(memory, time_only, ours_only);
  int draws = 500;
  uint64_t seed = 0;
  CLI::Option* sweep =
      app.add_flag("--sweep", settings.sweep,
                   "Time random ordinary calls, and list the worst ratios")
          ->excludes(cases, shape, dtypes, modes, layouts, memory, scaling, ours_only);
  app.add_option("--draws", draws, "How many calls the sweep draws")
      ->check(CLI::Range(1, 100'000))
      ->needs(sweep)
      ->capture_default_str();
  app.add_option("--seed", seed, "Which calls it draws")
      ->check(CLI::NonNegativeNumber)
      ->needs(sweep)
      ->capture_default_str();
  app.add_flag("--targets", settings.method.with_targets,
               "Also judge each row by the developers' targets")
      ->excludes(scaling);
  app.add_flag("--quick", quick, "Six telling rows, in seconds")
      ->excludes(cases, shape, modes, memory, sweep);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error);
  }

  if (settings.memory) {
    settings.cases =
        select_cases({memory_group()}, names.empty() ? std::vector<std::string>{"all"} : names);
    settings.modes = {Mode::Train};
  } else if (settings.sweep) {
    settings.cases = draw_sweep(draws, seed);
    settings.method.time_only = true;
    if (seconds->empty()) {
      settings.method.seconds = 0.05;
    }
  } else if (quick) {
    settings.cases = quick_cases();
    if (seconds->empty()) {
      settings.method.seconds = 0.5;
    }
  } else if (!shape->empty()) {
    settings.cases = {{"custom", shape_flags.problem()}};
  } else {
    settings.cases =
        select_cases(speed_groups(), names.empty() ? std::vector<std::string>{"targets"} : names);
  }
  return settings;
}

}  // namespace attnops::bench
