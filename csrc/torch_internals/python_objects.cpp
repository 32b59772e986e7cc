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

  bool knows_this_thread() const {
    return is_complete_ && is_initialized_() != 0 && thread_state_() != nullptr;
  }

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

}  // namespace

CausalBiasFinder::~CausalBiasFinder() {
  if (lock_) {
    Python::get().unlock(*lock_);
  }
}

bool CausalBiasFinder::is_causal_bias(const at::Tensor& tensor) {
  // A tensor that C++ holds keeps its Python object alive.
  void* const object = tensor.unsafeGetTensorImpl()->pyobj_slot()->load_pyobj();
  if (object == nullptr) {
    return false;
  }
  const Python& python = Python::get();
  if (!lock_ && python.knows_this_thread()) {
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
