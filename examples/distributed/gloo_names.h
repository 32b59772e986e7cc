#pragma once

#include <chrono>
#include <string>
#include <vector>

// LibTorch's ProcessGroupGloo.hpp includes Gloo's headers, which LibTorch does not ship. Making a
// group takes only these names from them: Gloo's objects are held by pointer, and made by LibTorch.
namespace gloo {

class Context {
 public:
  void setTimeout(std::chrono::milliseconds);
};

namespace transport {
class Device;
class UnboundBuffer {};
}  // namespace transport

namespace rendezvous {
class Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string&, const std::vector<char>&) = 0;
  virtual std::vector<char> get(const std::string&) = 0;
  virtual void wait(const std::vector<std::string>&) = 0;
  virtual void wait(const std::vector<std::string>&, const std::chrono::milliseconds&) = 0;
};
}  // namespace rendezvous

}  // namespace gloo
