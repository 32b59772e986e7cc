#include "program/source.h"

#include <algorithm>
#include <array>

#include "core/number_text.h"

namespace attnops::program {
namespace {

// In the order of Name and of Element.
// clang-format off
constexpr std::array<std::string_view, 53> kNames = {
    "score", "batch", "head", "query", "key", "bool", "int", "float", "load", "load_number",
    "cast", "cast_like", "update", "return", "where",
    "add", "sub", "mul", "div", "floor_divide", "remainder", "pow", "minimum",
    "maximum", "clamp_min", "clamp_max", "neg", "abs", "relu", "floor", "eq", "ne", "lt", "le",
    "gt", "ge", "and", "or", "xor", "not", "shift_left", "shift_right", "exp", "exp2", "log",
    "log2", "log1p", "sqrt", "rsqrt", "tanh", "sigmoid", "sin", "cos"};
constexpr std::array<std::string_view, 10> kElements = {
    "bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"};
// clang-format on
static_assert(kNames.size() == static_cast<size_t>(Name::Cos) + 1);

/// Takes what comes before the next separator, and that separator.
std::string_view take(std::string_view& text, char separator) {
  const std::string_view part = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(part.size() + 1, text.size()));
  return part;
}

/// Short and printable, whatever a damaged file holds.
std::string quoted(std::string_view text) {
  std::string result(text.substr(0, 60));
  std::ranges::replace_if(result, [](char letter) { return letter < ' ' || letter > '~'; }, '?');
  return '"' + result + '"';
}

Element promoted(Element a, Element b) {
  const auto [low, high] = std::minmax(a, b);
  return low == Element::UInt8 && high == Element::Int8 ? Element::Int16 : high;
}

int category_of(Element element) {
  return is_floating(element) ? 2 : element != Element::Bool;
}

class Reader {
 public:
  Reader(Kind kind, Element score_type, std::span<const TensorType> tensors)
      : kind_(kind), score_type_(score_type), tensors_(tensors) {}

  Source read(std::string_view text) {
    start(take(text, ';'));
    require(take(words_, ' ') == "attnops", "a program must start with \"attnops\"");
    require(number<int64_t>() == kVersion, "this release reads programs of version 1");
    default_float_ = static_cast<Element>(one_of(kElements, "the dtype must be known"));
    require(is_floating(default_float_) && words_.empty(),
            "the header must end with a float dtype");
    default_float_ = widened(default_float_);
    while (source_.empty() || source_.back().name != Name::Return) {
      start(take(text, ';'));
      require(!line_.empty(), "a program must end with \"return\"");
      source_.push_back(next_instruction());
    }
    start(text);
    require(text.empty(), "nothing may follow \"return\"");
    source_.back().is_used = true;
    for (size_t n = source_.size(); n-- > 0;) {
      for (const size_t operand : source_[n].operands) {
        source_[operand].is_used |= source_[n].is_used;
      }
    }
    return std::move(source_);
  }

 private:
  void start(std::string_view line) { line_ = words_ = line; }

  void require(bool condition, const char* rule) const {
    if (!condition) {
      throw Error(std::string("has a damaged program: ") + rule + ", got " + quoted(line_) +
                  " at instruction " + std::to_string(source_.size()));
    }
  }

  static void require_type(bool condition, const std::string& rule, Element given) {
    if (!condition) {
      throw Error(rule + ", got " + std::string(name_of(given)));
    }
  }

  template <class Number>
  Number number() {
    Number value{};
    require(core::read_number(take(words_, ' '), value),
            "each operand must be there, and be a number in range");
    return value;
  }

  size_t one_of(std::span<const std::string_view> names, const char* rule) {
    const auto found = std::ranges::find(names, take(words_, ' '));
    require(found != names.end(), rule);
    return found - names.begin();
  }

  void read_operands(Instruction& instruction, size_t count) {
    while (instruction.operands.size() < count) {
      instruction.operands.push_back(number<size_t>());
      require(instruction.operands.back() < source_.size(),
              "an operand must be an earlier instruction");
    }
  }

  Element type_of(const Instruction& instruction, size_t operand) const {
    return source_[instruction.operands[operand]].type;
  }

  /// A number counts only if it is of a higher category than the tensor.
  Element common_type(size_t first, size_t second) const {
    const Instruction& a = source_[first];
    const Instruction& b = source_[second];
    if (a.is_weak == b.is_weak) {
      return promoted(a.type, b.type);
    }
    const Element tensor = a.is_weak ? b.type : a.type;
    const Element scalar = a.is_weak ? a.type : b.type;
    return category_of(scalar) > category_of(tensor) ? scalar : tensor;
  }

  Instruction next_instruction() {
    Instruction next;
    next.name = static_cast<Name>(one_of(kNames, "the operation must be known"));
    next.is_weak = next.is_number() || next.name == Name::LoadNumber;
    if (next.name <= Name::Key) {
      require(next.name != Name::Score || kind_ == Kind::Score, "a mask has no score");
      next.type = next.name == Name::Score ? score_type_ : Element::Int64;
    } else if (next.name == Name::Float) {
      next.real = number<double>();
      next.type = default_float_;
    } else if (next.is_number()) {
      next.integer = number<int64_t>();
      next.type = next.name == Name::Bool ? Element::Bool : Element::Int64;
      require(next.name == Name::Int || next.integer == 0 || next.integer == 1,
              "a bool must be 0 or 1");
    } else if (next.name <= Name::LoadNumber) {
      next.name = Name::Load;
      read_load(next);
    } else if (next.name <= Name::Where) {
      read_choice_of_type(next);
    } else {
      read_arithmetic(next);
    }
    require(words_.empty(), "there are too many operands");
    return next;
  }

  void read_load(Instruction& load) {
    const auto tensor = number<size_t>();
    require(tensor < tensors_.size(), "the tensor must be one of those that are given");
    load.integer = static_cast<int64_t>(tensor);
    load.type = widened(tensors_[tensor].element);
    read_operands(load, tensors_[tensor].rank);
    for (size_t axis = 0; axis < load.operands.size(); ++axis) {
      // PyTorch takes a bool or a uint8 for a mask.
      const Element index = type_of(load, axis);
      require_type(index > Element::UInt8 && !is_floating(index),
                   "must index a tensor with signed integers", index);
    }
  }

  void read_choice_of_type(Instruction& next) {
    const bool has_model = next.name == Name::CastLike || next.name == Name::Update;
    read_operands(next, next.name == Name::Where ? 3 : (has_model ? 2 : 1));
    const Element first = type_of(next, 0);
    if (next.name == Name::Cast) {
      next.common = static_cast<Element>(one_of(kElements, "the dtype must be known"));
    } else if (has_model) {
      next.common = type_of(next, 1);
      require_type(next.name != Name::Update || category_of(first) <= category_of(next.common),
                   "must keep the kind of " + std::string(name_of(next.common)) + " in place",
                   first);
      next.name = Name::Cast;
      next.operands.pop_back();
    } else if (next.name == Name::Where) {
      require_type(first == Element::Bool, "must give where a bool condition", first);
      next.common = common_type(next.operands[1], next.operands[2]);
    } else {
      require_type(kind_ == Kind::Score || first == Element::Bool, "must return a bool", first);
      next.common = kind_ == Kind::Score ? score_type_ : Element::Bool;
    }
    next.type = widened(next.common);
  }

  void read_arithmetic(Instruction& next) {
    const Name name = next.name;
    const auto is_among = [&](Name first, Name last) { return first <= name && name <= last; };
    const bool is_unary =
        is_among(Name::Neg, Name::Floor) || name == Name::Not || name >= Name::Exp;
    read_operands(next, is_unary ? 1 : 2);
    next.common = common_type(next.operands.front(), next.operands.back());
    if ((name == Name::Div || name >= Name::Exp) && !is_floating(next.common)) {
      next.common = default_float_;
    }
    next.type = is_among(Name::Eq, Name::Ge) ? Element::Bool : next.common;
    // At a tie, a bound that is a number takes the whole gradient, and any other takes half.
    if (is_among(Name::ClampMin, Name::ClampMax) && !source_[next.operands[1]].is_weak) {
      next.name = name == Name::ClampMin ? Name::Maximum : Name::Minimum;
    }
    const std::string use = "must use " + std::string(kNames[static_cast<size_t>(name)]) + " on ";
    if (is_among(Name::And, Name::ShiftRight)) {
      require_type(!is_floating(next.common), use + "integers", next.common);
    }
    if (name == Name::Sub || is_among(Name::FloorDivide, Name::Pow) ||
        is_among(Name::Neg, Name::Floor) || is_among(Name::ShiftLeft, Name::ShiftRight)) {
      require_type(next.common != Element::Bool, use + "numbers", next.common);
    }
    if (const Instruction& exponent = source_[next.operands.back()];
        name == Name::Pow && !is_floating(next.common) && exponent.name == Name::Int &&
        exponent.integer < 0) {
      throw Error("must not raise an integer to a negative power, got " +
                  std::to_string(exponent.integer));
    }
  }

  Kind kind_;
  Element score_type_;
  std::span<const TensorType> tensors_;
  Element default_float_ = Element::Float32;
  std::string_view line_, words_;  // the current instruction, and what is left of it
  Source source_;
};

}  // namespace

std::string_view name_of(Element element) {
  return kElements.at(static_cast<size_t>(element));
}

Source read(std::string_view text, Kind kind, Element score_type,
            std::span<const TensorType> tensors) {
  const auto check_size = [](size_t count, size_t limit, const char* what) {
    if (count > limit) {
      throw Error("must have at most " + std::to_string(limit) + what + ", got " +
                  std::to_string(count));
    }
  };
  check_size(tensors.size(), kMaxTensors, " captured tensors");
  check_size(text.size(), kMaxBytes, " bytes in its program");
  check_size(std::ranges::count(text, ';'), kMaxInstructions, " instructions");
  return Reader(kind, score_type, tensors).read(text);
}

}  // namespace attnops::program
