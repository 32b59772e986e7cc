// The format: the header's size in 8 little-endian bytes, the header in JSON, then the elements.
#include "translate/safetensors.h"

#include <ATen/ops/from_file.h>
#include <fmt/format.h>

#include <cstring>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <vector>

namespace examples::translate {
namespace {

at::Tensor tensor_of(const std::string& name, const nlohmann::json& entry, const at::Tensor& data) {
  static const std::map<std::string, at::ScalarType> kDtypes = {
      {"F32", at::kFloat}, {"F16", at::kHalf}, {"BF16", at::kBFloat16}};
  const auto dtype = kDtypes.find(entry.at("dtype"));
  TORCH_CHECK(dtype != kDtypes.end(), name, " must be F32, F16 or BF16, got ", entry.at("dtype"));
  const auto [begin, end] = entry.at("data_offsets").get<std::pair<int64_t, int64_t>>();
  TORCH_CHECK(0 <= begin && begin <= end && end <= data.numel(), name, " must lie within ",
              data.numel(), " bytes of data, got ", begin, " to ", end);
  // The copy aligns the elements.
  return data.slice(0, begin, end)
      .clone()
      .view(dtype->second)
      .view(entry.at("shape").get<std::vector<int64_t>>());
}

}  // namespace

attnops::nn::StateDict read_safetensors(const std::string& path) try {
  constexpr int64_t kSizeBytes = 8;
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path));
  TORCH_CHECK(size >= kSizeBytes, "it has only ", size, " bytes");
  const at::Tensor file = at::from_file(path, /*shared=*/false, size, at::TensorOptions(at::kByte));
  int64_t header_size = 0;
  std::memcpy(&header_size, file.const_data_ptr(), kSizeBytes);
  TORCH_CHECK(0 <= header_size && header_size <= size - kSizeBytes, "its header must fit its ",
              size, " bytes, got a size of ", header_size);
  const uint8_t* text = file.const_data_ptr<uint8_t>() + kSizeBytes;
  const auto header = nlohmann::json::parse(text, text + header_size);

  attnops::nn::StateDict weights;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      weights[name] = tensor_of(name, entry, file.slice(0, kSizeBytes + header_size));
    }
  }
  return weights;
} catch (const c10::Error& error) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, error.msg()));
} catch (const std::exception& error) {
  throw std::runtime_error(fmt::format("cannot read {}: {}", path, error.what()));
}

}  // namespace examples::translate
