#include "ops/placeholders.h"

#include <ATen/EmptyTensor.h>
#include <dlfcn.h>

#include "ops/check.h"

namespace attnops::ops {
namespace {

/// Reads the classes of Python objects. The library does not link Python, and must not wait for
/// its lock in every call, so it reads them as words of memory.
class PythonClasses {
 public:
  PythonClasses()
      : get_slot_(reinterpret_cast<GetSlot>(dlsym(RTLD_DEFAULT, "PyType_GetSlot"))),
        type_(static_cast<Words>(dlsym(RTLD_DEFAULT, "PyType_Type"))) {
    // The class of `type` is `type`. Its place is later in a free-threaded Python.
    while (type_ != nullptr && type_[class_word_] != static_cast<const void*>(type_)) {
      ++class_word_;
    }
  }

  bool is_instance(const void* object, std::string_view class_name) const {
    constexpr int kBaseSlot = 48;  // Py_tp_base
    const void* type = type_ != nullptr ? static_cast<Words>(object)[class_word_] : nullptr;
    for (; type != nullptr; type = get_slot_(type, kBaseSlot)) {
      // ob_type is followed by ob_size and tp_name.
      if (class_name == static_cast<const char*>(static_cast<Words>(type)[class_word_ + 2])) {
        return true;
      }
    }
    return false;
  }

 private:
  using Words = const void* const*;
  using GetSlot = const void* (*)(const void*, int);

  GetSlot get_slot_;
  Words type_;
  size_t class_word_ = 0;
};

}  // namespace

void refuse_placeholder(std::string_view op, std::string_view name, const at::Tensor& tensor) {
  if (const void* object = tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj()) {
    static const PythonClasses classes;
    ATTNOPS_CHECK(op, !classes.is_instance(object, "CausalBias"),
                  "{} must hold its values, got a CausalBias, which holds none. Pass "
                  "is_causal=True in its place, with align_end=True for causal_lower_right",
                  name);
  }
}

void check_has_elements(std::string_view op, std::string_view name, const at::Tensor& tensor) {
  const size_t needed = at::detail::computeStorageNbytes(
      tensor.sizes(), tensor.strides(), tensor.itemsize(), tensor.storage_offset());
  const size_t held = tensor.storage().data() != nullptr ? tensor.storage().nbytes() : 0;
  ATTNOPS_CHECK(op, held >= needed,
                "{} must hold its values, which take {} bytes, got a storage of {} bytes", name,
                needed, held);
}

}  // namespace attnops::ops
