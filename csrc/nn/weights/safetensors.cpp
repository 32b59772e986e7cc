// The format: the header's size in 8 little-endian bytes, the header in JSON, and then each
// tensor's elements, with no gap and no overlap.
#include "nn/weights/safetensors.h"

#include <ATen/ops/empty.h>
#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <fstream>
#include <memory>
#include <mutex>
#include <nlohmann/json.hpp>
#include <set>

namespace attnops::nn::detail {
namespace {

struct StoredTensor {
  std::string name;
  at::ScalarType dtype;
  std::vector<int64_t> shape;
  int64_t begin, end;  // in the file
};

/// Gives the faults that the libraries find the file's name.
template <typename Read>
auto naming_faults(const Checks& checks, const std::filesystem::path& path, const Read& read) {
  try {
    return read();
  } catch (const c10::Error& error) {
    checks.require(false, "cannot read ", path.string(), ": ", error.msg());
    throw;
  } catch (const std::exception& error) {
    checks.require(false, "cannot read ", path.string(), ": ", error.what());
    throw;
  }
}

std::vector<int64_t> sizes_in(const nlohmann::json& entry, const std::string& name,
                              const char* field) {
  const nlohmann::json& list = entry.at(field);
  const auto is_size = [](const nlohmann::json& value) {
    return value.is_number_unsigned() && value.get<uint64_t>() < uint64_t{1} << 62;
  };
  TORCH_CHECK(list.is_array() && std::all_of(list.begin(), list.end(), is_size), name, "'s ", field,
              " must be a list of whole numbers from 0 to 2^62, got something else");
  return list.get<std::vector<int64_t>>();
}

StoredTensor parse_entry(const std::string& name, const nlohmann::json& entry, int64_t data_start) {
  static const std::map<std::string, at::ScalarType> kDtypes = {
      {"F64", at::kDouble}, {"F32", at::kFloat}, {"F16", at::kHalf},  {"BF16", at::kBFloat16},
      {"I64", at::kLong},   {"I32", at::kInt},   {"I16", at::kShort}, {"I8", at::kChar},
      {"U8", at::kByte},    {"BOOL", at::kBool}};
  const auto dtype_name = entry.at("dtype").get<std::string>();
  const auto dtype = kDtypes.find(dtype_name);
  TORCH_CHECK(dtype != kDtypes.end(), name,
              "'s dtype must be F64, F32, F16, BF16, I64, I32, I16, I8, U8 or BOOL, got ",
              dtype_name);
  const std::vector<int64_t> shape = sizes_in(entry, name, "shape");
  const std::vector<int64_t> offsets = sizes_in(entry, name, "data_offsets");
  uint64_t bytes = 0;
  const bool overflows =
      c10::safe_multiplies_u64(shape, &bytes) ||
      c10::mul_overflows(bytes, uint64_t{at::elementSize(dtype->second)}, &bytes);
  TORCH_CHECK(offsets.size() == 2 && offsets[0] <= offsets[1] && !overflows &&
                  bytes == static_cast<uint64_t>(offsets[1] - offsets[0]),
              name, "'s data_offsets must span its shape ", at::IntArrayRef(shape), " of ",
              dtype_name, ", got ", at::IntArrayRef(offsets));
  return {name, dtype->second, shape, data_start + offsets[0], data_start + offsets[1]};
}

std::vector<StoredTensor> read_header(const std::filesystem::path& path, std::istream& file) {
  constexpr int64_t kSizeBytes = 8;
  constexpr int64_t kMostHeaderBytes = 100'000'000;  // the format's own limit
  const auto size = static_cast<int64_t>(std::filesystem::file_size(path));
  TORCH_CHECK(size >= kSizeBytes, "it is cut short, at ", size, " bytes");
  int64_t header_size = 0;
  TORCH_CHECK(file.read(reinterpret_cast<char*>(&header_size), kSizeBytes), "it does not open");
  TORCH_CHECK(header_size >= 0 && header_size <= std::min(size - kSizeBytes, kMostHeaderBytes),
              "it is cut short, or no safetensors file: its header must fit its ", size,
              " bytes and 100 MB, got a size of ", header_size);
  std::string text(header_size, '\0');
  file.read(text.data(), header_size);
  const auto header = nlohmann::json::parse(text);
  TORCH_CHECK(header.is_object(), "its header must be an object, got ", header.type_name());

  std::vector<StoredTensor> tensors;
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      tensors.push_back(parse_entry(name, entry, kSizeBytes + header_size));
    }
  }
  std::ranges::sort(tensors, {}, [](const auto& each) { return std::pair(each.begin, each.end); });
  int64_t end = kSizeBytes + header_size;
  for (const StoredTensor& tensor : tensors) {
    TORCH_CHECK(tensor.begin == end, tensor.name,
                " must start where the tensor before it ends, at "
                "byte ",
                end, ", got ", tensor.begin);
    end = tensor.end;
  }
  TORCH_CHECK(end == size, end > size ? "it is cut short: " : "", "by its header it must have ",
              end, " bytes, got ", size);
  return tensors;
}

/// It stays open, so a file that is deleted or replaced by another can still be read.
struct OpenFile {
  explicit OpenFile(const std::filesystem::path& path) : stream(path, std::ios::binary) {}

  at::Tensor read(const StoredTensor& stored) {
    at::Tensor tensor = at::empty(stored.shape, stored.dtype);
    const std::scoped_lock lock(mutex);
    stream.clear();
    stream.seekg(stored.begin)
        .read(static_cast<char*>(tensor.data_ptr()), stored.end - stored.begin);
    TORCH_CHECK(stream.good(), "reading ", stored.name, " failed",
                stream.eof() ? ": the file has changed since it was opened" : "");
    return tensor;
  }

  std::mutex mutex;
  std::ifstream stream;
};

/// Each tensor's file, by name.
std::map<std::string, std::filesystem::path> read_index(const std::filesystem::path& path) {
  std::ifstream file(path);
  const auto index = nlohmann::json::parse(file);
  std::map<std::string, std::filesystem::path> files;
  for (const auto& [name, shard] :
       index.at("weight_map").get<std::map<std::string, std::string>>()) {
    TORCH_CHECK(std::filesystem::path(shard).filename() == shard, name,
                " must be in a file beside the index, got ", shard);
    files[name] = path.parent_path() / shard;
  }
  return files;
}

}  // namespace

StoredWeights open_safetensors(const Checks& checks, const std::filesystem::path& path,
                               bool is_index) {
  std::map<std::string, std::filesystem::path> unseen;
  std::set<std::filesystem::path> shards{path};
  if (is_index) {
    unseen = naming_faults(checks, path, [&] { return read_index(path); });
    shards.clear();
    for (const auto& [name, shard] : unseen) {
      shards.insert(shard);
    }
  }
  StoredWeights weights;
  for (const std::filesystem::path& shard : shards) {
    const auto file = std::make_shared<OpenFile>(shard);
    for (const StoredTensor& tensor :
         naming_faults(checks, shard, [&] { return read_header(shard, file->stream); })) {
      const auto listed = unseen.extract(tensor.name);
      checks.require(!is_index || (listed && listed.mapped() == shard), shard.string(),
                     " must hold only what ", path.string(), " puts there, got ", tensor.name);
      const auto read = [checks, shard, file, tensor] {
        return naming_faults(checks, shard, [&] { return file->read(tensor); });
      };
      weights[tensor.name] = {tensor.shape, read};
    }
  }
  for (const auto& [name, shard] : unseen) {
    checks.require(false, shard.string(), " must hold ", name, ", as ", path.string(),
                   " says, got a file without it");
  }
  return weights;
}

}  // namespace attnops::nn::detail
