#include "distributed/agreement.h"

#include <array>
#include <cstring>
#include <sstream>
#include <string>

#include "ops/common/argument_checks.h"

namespace attnops::distributed {
namespace {

constexpr std::string_view kOp = "ring_attention";
constexpr size_t kFieldCount = ops::count_members<sequence::Call>([](auto) { return true; });

/// What a rank tells the others.
struct Statement {
  SliceLengths lengths;
  int64_t is_error;
  /// The error, or a line of "name=value" for all that the ranks must share.
  std::array<char, 128 * kFieldCount> text;
};

bool serves(const c10d::ProcessGroup& group, c10::DeviceType device) {
  const std::vector<c10::Device> served = group.getDeviceTypes();
  return std::ranges::find(served, device, &c10::Device::type) != served.end();
}

/// Where the statements travel. It is the same back end on every rank, wherever its query is.
at::Device meeting_place(const c10d::ProcessGroup& group, const at::Tensor& query) {
  if (serves(group, at::kCPU)) {
    return at::kCPU;
  }
  return query.defined() && serves(group, query.device().type())
             ? query.device()
             : group.getBoundDeviceId().value_or(group.getDeviceTypes().at(0));
}

void check_call(c10d::ProcessGroup& group, const sequence::Call& call) {
  ops::for_each_tensor(call, [&](const ops::Declaration& declared, const at::Tensor& tensor) {
    if (declared.role == ops::Role::Input) {
      const std::string_view name = declared.name;
      ATTNOPS_CHECK(kOp, tensor.defined() && tensor.dim() == 4,
                    "{} must be (B, H, length, D), got {}", name,
                    tensor.defined() ? ops::shape_text(tensor) : "an undefined tensor");
      ATTNOPS_CHECK(kOp,
                    tensor.size(0) == call.query.size(0) && tensor.size(1) <= call.query.size(1),
                    "{} must have the query's batch size and no more heads, got {} beside {}", name,
                    ops::shape_text(tensor), ops::shape_text(call.query));
    }
  });
  ops::refuse_options_of_others(kOp, call, ring_takes);
  ops::refuse_placeholders(call);
  sequence::Family::validate(call);
  sequence::Family::check_above_autograd(call);
  const c10::DeviceType device = call.query.device().type();
  ATTNOPS_CHECK(kOp, serves(group, device),
                "query must be on a kind of device that the group serves, got {}",
                ops::text(call.query.device()));
  ATTNOPS_CHECK(kOp, device == at::kCPU || group.getBackend(device)->getBackendName() != "gloo",
                "query must be on the CPU in a Gloo group, got {}", ops::text(call.query.device()));
}

std::string describe(const sequence::Call& call, Layout layout) {
  std::string lines = fmt::format("layout={}\nthe kind of device={}\n",
                                  layout == Layout::kZigzag ? "zigzag" : "contiguous",
                                  ops::text(call.query.device().type()));
  ops::for_each_field(call, [&]<class Field>(const ops::Declaration& declared, const Field& field) {
    std::string value = ops::value_text(field);
    if constexpr (std::is_same_v<Field, at::Tensor>) {
      if (declared.role == ops::Role::Input) {
        value = fmt::format("[{}, {}, length, {}]", field.size(0), field.size(1), field.size(3));
      }
      if (field.defined()) {
        value += " " + ops::text(field.scalar_type());
        value += field.requires_grad() && at::GradMode::is_enabled() ? " with a gradient" : "";
      }
    }
    // The seed only follows dropout_p, which is the better name for a difference.
    if (declared.role != ops::Role::Seed) {
      lines += fmt::format("{}={}\n", declared.name, value);
    }
  });
  return lines;
}

Statement state(c10d::ProcessGroup& group, const sequence::Call& call, Layout layout) {
  Statement statement{};
  std::string text;
  try {
    check_call(group, call);
    statement.lengths = {call.query.size(2), call.key.size(2)};
    text = describe(call, layout);
  } catch (const c10::Error& error) {
    statement.is_error = 1;
    text = error.msg();
  }
  text.copy(statement.text.data(), statement.text.size() - 1);
  return statement;
}

std::vector<Statement> gather(c10d::ProcessGroup& group, Statement own, at::Device device) {
  std::vector<at::Tensor> sent{at::from_blob(&own, {sizeof own}, at::kByte).to(device)};
  const at::Tensor all = at::empty({group.getSize(), sizeof own}, sent[0].options());
  std::vector<std::vector<at::Tensor>> received{all.unbind()};
  group.allgather(received, sent)->wait();
  std::vector<Statement> statements(group.getSize());
  std::memcpy(statements.data(), all.cpu().const_data_ptr(), all.nbytes());
  return statements;
}

void check_alike(const Statement& first, const Statement& other, size_t rank) {
  std::istringstream first_lines(first.text.data());
  std::istringstream other_lines(other.text.data());
  for (std::string ours, theirs; getline(first_lines, ours) && getline(other_lines, theirs);) {
    const size_t sign = ours.find('=');
    ATTNOPS_CHECK(kOp, ours == theirs,
                  "the ranks must agree on {}, got {} on rank 0 and {} on rank {}",
                  ours.substr(0, sign), ours.substr(sign + 1), theirs.substr(sign + 1), rank);
  }
}

}  // namespace

std::vector<SliceLengths> agree(c10d::ProcessGroup& group, const sequence::Call& call,
                                Layout layout) {
  const std::vector<Statement> statements =
      gather(group, state(group, call, layout), meeting_place(group, call.query));
  std::vector<SliceLengths> slices;
  for (size_t rank = 0; rank < statements.size(); ++rank) {
    TORCH_CHECK(!statements[rank].is_error, statements[rank].text.data(), " (on rank ", rank, ")");
    check_alike(statements[0], statements[rank], rank);
    slices.push_back(statements[rank].lengths);
  }
  return slices;
}

}  // namespace attnops::distributed
