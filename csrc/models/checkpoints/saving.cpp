#include "models/checkpoints/saving.h"

#include <c10/util/ScopeExit.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <nlohmann/json.hpp>
#include <random>
#include <system_error>

namespace attnops::models::detail {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWeightsFile = "model.safetensors";

/// A stream could not wait for the disk.
class Descriptor {
 public:
  /// `shown` is its name in errors.
  Descriptor(const fs::path& path, int flags, std::string shown)
      : shown_(std::move(shown)), number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
    require(number_ >= 0);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  void write(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written =
          ::write(number_, bytes.data(), std::min<size_t>(bytes.size(), 1 << 30));
      require(written >= 0 || errno == EINTR);
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
  }
  void wait_for_disk() const { require(::fsync(number_) == 0); }

 private:
  void require(bool has_worked) const {
    if (!has_worked) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + shown_);
    }
  }

  std::string shown_;
  int number_;
};

/// The header's size in 8 little-endian bytes, the header in JSON, and then the elements.
void write_safetensors(const Descriptor& file, const nn::StoredWeights& weights,
                       at::ScalarType dtype) {
  const std::map<at::ScalarType, const char*> names{
      {at::kDouble, "F64"}, {at::kFloat, "F32"}, {at::kHalf, "F16"}, {at::kBFloat16, "BF16"}};
  nlohmann::json header{{"__metadata__", {{"format", "pt"}}}};
  int64_t end = 0;
  for (const auto& [name, weight] : weights) {
    const int64_t begin = end;
    end += c10::multiply_integers(weight.shape) * static_cast<int64_t>(at::elementSize(dtype));
    header[name] = {
        {"dtype", names.at(dtype)}, {"shape", weight.shape}, {"data_offsets", {begin, end}}};
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');  // So that the elements can be mapped.
  const uint64_t size = text.size();
  file.write({reinterpret_cast<const char*>(&size), sizeof(size)});
  file.write(text);
  for (const auto& [name, weight] : weights) {
    const at::Tensor values = weight.read().to(at::kCPU, dtype).contiguous();
    TORCH_CHECK(values.isfinite().all().item<bool>(), "to be saved, ", name,
                " must be finite, got NaN or inf");
    file.write({static_cast<const char*>(values.const_data_ptr()), values.nbytes()});
  }
}

/// Without links, since renaming would replace one, and without a last slash.
fs::path target_of(const std::string& folder) {
  TORCH_CHECK(!folder.empty(), "the folder to save in must have a name, got none");
  const fs::path path = fs::weakly_canonical(fs::absolute(folder));
  return path.has_filename() ? path : path.parent_path();
}

fs::path new_name_beside(const fs::path& target, std::string_view purpose) {
  return target.parent_path() / fmt::format(".{:.100}.{}-{:08x}", target.filename().string(),
                                            purpose, std::random_device()());
}

void copy_permissions(const fs::path& from, const fs::path& to) {
  if (fs::exists(from)) {
    fs::permissions(to, fs::status(from).permissions());
  }
}

}  // namespace

void check_target(const std::string& folder, const Files& files, bool overwrite) {
  const fs::path target = target_of(folder);
  TORCH_CHECK(fs::is_directory(target.parent_path()) &&
                  ::access(target.parent_path().c_str(), W_OK | X_OK) == 0,
              folder, " must be in a folder that exists and can be written, got ",
              target.parent_path().string());
  if (!fs::exists(fs::symlink_status(target))) {
    return;
  }
  TORCH_CHECK(fs::is_directory(target), folder, " must be a folder, got a file");
  // Its user would be left in a folder that has been removed.
  TORCH_CHECK(!fs::equivalent(target, "."),
              "the folder to save in must not be the current one, got ", folder);
  TORCH_CHECK(
      overwrite || fs::is_empty(target), folder,
      " must be new or empty, got a folder with files. Ask to overwrite it, or name another");
  for (const auto& entry : fs::recursive_directory_iterator(target)) {
    const std::string name = entry.path().lexically_relative(target).string();
    TORCH_CHECK(
        fs::is_directory(entry.symlink_status()) || name == kWeightsFile || files.contains(name),
        "to be overwritten, ", folder, " must hold only files that saving writes, got ", name);
  }
}

void save_folder(const std::string& folder, const Files& files, const nn::StoredWeights& weights,
                 at::ScalarType dtype, bool overwrite) {
  check_target(folder, files, overwrite);
  const fs::path target = target_of(folder);
  const fs::path partial = new_name_beside(target, "partial");
  TORCH_CHECK(fs::create_directory(partial), "cannot make ", partial.string(), ": it exists");
  const auto clean_up = c10::make_scope_exit([&] {
    std::error_code ignored;
    fs::remove_all(partial, ignored);
  });
  copy_permissions(target, partial);
  const auto write = [&](const std::string& name, const auto& fill) {
    fs::create_directories((partial / name).parent_path());
    const Descriptor file(partial / name, O_WRONLY | O_CREAT | O_EXCL, folder + "/" + name);
    copy_permissions(target / name, partial / name);
    fill(file);
    file.wait_for_disk();
  };
  for (const auto& entry : files) {
    write(entry.first, [&](const Descriptor& file) { file.write(entry.second); });
  }
  write(kWeightsFile, [&](const Descriptor& file) { write_safetensors(file, weights, dtype); });
  Descriptor(partial, O_RDONLY, folder).wait_for_disk();

  // Writing takes long enough for files to have appeared. Renaming replaces only an empty folder.
  check_target(folder, files, overwrite);
  if (!overwrite || !fs::exists(target)) {
    fs::rename(partial, target);
    return;
  }
  const fs::path replaced = new_name_beside(target, "replaced");
  fs::rename(target, replaced);
  try {
    fs::rename(partial, target);
  } catch (...) {
    fs::rename(replaced, target);
    throw;
  }
  fs::remove_all(replaced);
}

}  // namespace attnops::models::detail
