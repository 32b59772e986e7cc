#include "torch_internals/python_objects.h"

#include <dlfcn.h>

namespace attnops::torch_internals {
namespace {

/// Functions of CPython's stable ABI. The library does not link Python, so it looks them up in the
/// process. Each pointer to void is a Python object.
class Python {
  template <class Function>
  Function* find(const char* name) {
    void* const function = dlsym(RTLD_DEFAULT, name);
    is_complete_ = is_complete_ && function != nullptr;
    return reinterpret_cast<Function*>(function);
  }

  bool is_complete_ = true;
  int (*is_initialized_)() = find<int()>("Py_IsInitialized");
  void* (*thread_state_)() = find<void*()>("PyGILState_GetThisThreadState");

 public:
  static const Python& get() {
    static const Python python;
    return python;
  }

  bool is_running() const { return is_complete_ && is_initialized_() != 0; }
  bool knows_this_thread() const { return is_running() && thread_state_() != nullptr; }

  int (*lock)() = find<int()>("PyGILState_Ensure");
  void (*unlock)(int) = find<void(int)>("PyGILState_Release");
  // These need the lock. Only type_of returns a reference that must be released.
  void* (*modules)() = find<void*()>("PyImport_GetModuleDict");
  void* (*names_in)(void*) = find<void*(void*)>("PyModule_GetDict");
  void* (*item)(void*, const char*) = find<void*(void*, const char*)>("PyDict_GetItemString");
  void* (*type_of)(void*) = find<void*(void*)>("PyObject_Type");
  int (*is_subtype)(void*, void*) = find<int(void*, void*)>("PyType_IsSubtype");
  void (*release)(void*) = find<void(void*)>("Py_DecRef");
};

/// A CausalBias is a tensor of (its variant, L, S), where the variant is 1 or 2.
bool has_its_shape(const at::Tensor& tensor) {
  if (tensor.dim() != 3 || tensor.is_nested()) {
    return false;
  }
  const int64_t variant = tensor.sym_size(0).maybe_as_int().value_or(0);
  return variant == 1 || variant == 2;
}

}  // namespace

CausalBiasFinder::~CausalBiasFinder() {
  if (lock_) {
    Python::get().unlock(*lock_);
  }
}

bool CausalBiasFinder::is_causal_bias(const at::Tensor& tensor, bool is_mask) {
  // A tensor that C++ holds keeps its Python object alive.
  void* const object = tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj();
  // One of another shape is a view, or else a mask that was computed from one.
  if (object == nullptr ||
      !(has_its_shape(tensor) || tensor.is_view() || (is_mask && tensor.is_floating_point()))) {
    return false;
  }
  const Python& python = Python::get();
  // The lock's holder may be waiting for a thread that it started, so such a thread asks least.
  if (!lock_ &&
      (is_mask && has_its_shape(tensor) ? python.is_running() : python.knows_this_thread())) {
    lock_ = python.lock();
    void* const module = python.item(python.modules(), "torch.nn.attention.bias");
    class_ = module != nullptr ? python.item(python.names_in(module), "CausalBias") : nullptr;
  }
  if (class_ == nullptr) {
    return false;
  }
  void* const type = python.type_of(object);
  const bool is_instance = python.is_subtype(type, class_) != 0;
  python.release(type);
  return is_instance;
}

}  // namespace attnops::torch_internals
