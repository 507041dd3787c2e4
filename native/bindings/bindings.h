// What every binding shares. Bindings borrow memory, release the GIL and call one kernel.
#pragma once

#include <nanobind/nanobind.h>
#include <unistd.h>

#include "base/arrow_view.h"
#include "base/bytes.h"

namespace feedmill {

namespace nb = nanobind;

// Lets each file of bindings add itself to the module.
struct Binding {
  explicit Binding(void (*define)(nb::module_&));
};

// Before 3.14, an exiting Python ends any other thread that asks for the GIL by unwinding its
// stack. In C++ that aborts the process, so such a thread sleeps forever, as it does from 3.14 on.
[[noreturn]] inline void sleep_forever() {
  while (true) pause();
}

// That unwinding is not a C++ exception, so `catch (...)` sees it as a null exception_ptr.
inline void sleep_if_thread_is_exiting(const std::exception_ptr& caught) {
  if (!caught) sleep_forever();
}

// In place of nb::gil_scoped_release.
class WithoutGil {
 public:
  WithoutGil() : thread_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  ~WithoutGil() {
    try {
      PyEval_RestoreThread(thread_);
    } catch (...) {
      sleep_forever();
    }
  }

 private:
  PyThreadState* thread_;
};

// In place of nb::gil_scoped_acquire.
class WithGil {
 public:
  WithGil() {
    if (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) sleep_forever();
    try {
      before_ = PyGILState_Ensure();
    } catch (...) {
      sleep_forever();
    }
  }
  WithGil(const WithGil&) = delete;
  ~WithGil() {
    // The thread's exit may also have begun in Python code that was called while this was held.
    if (!Py_IsInitialized() && !PyGILState_Check()) sleep_forever();
    PyGILState_Release(before_);
  }

 private:
  PyGILState_STATE before_;
};

// The bytes of a Python buffer, held while this lives. Create and destroy it with the GIL.
class Buffer {
 public:
  explicit Buffer(nb::handle object, bool writable = false) {
    if (PyObject_GetBuffer(object.ptr(), &view_, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0) {
      throw nb::python_error();
    }
  }
  Buffer(const Buffer&) = delete;
  ~Buffer() { PyBuffer_Release(&view_); }

  template <typename T = uint8_t>
  T* data() const {
    return static_cast<T*>(view_.buf);
  }
  size_t size() const { return view_.len; }

 private:
  Py_buffer view_;
};

// A new pyarrow.Buffer. Arrow's allocator reuses large blocks, where malloc would map new pages.
inline nb::object allocate(int64_t size) {
  try {
    // Guarded by the GIL. A static's own guard could deadlock, as an import may release the GIL.
    static PyObject* function = nullptr;
    if (!function) {
      function =
          nb::object(nb::module_::import_("pyarrow").attr("allocate_buffer")).release().ptr();
    }
    return nb::handle(function)(size);
  } catch (...) {
    // Arrow releases the GIL. If the thread is ended meanwhile, our callers must not destroy their
    // Python objects without it.
    sleep_if_thread_is_exiting(std::current_exception());
    throw;
  }
}

// A pyarrow array or record batch, held while this lives. Create and destroy it with the GIL.
class ArrowInput {
 public:
  explicit ArrowInput(nb::handle object)
      : capsules_(object.attr("__arrow_c_array__")()),
        view_(open<ArrowSchema>(0, "arrow_schema"), open<ArrowArray>(1, "arrow_array")) {}

  const ArrowView& view() const { return view_; }

 private:
  template <typename T>
  const T& open(int index, const char* name) const {
    const nb::object capsule = capsules_[index];
    const void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
    if (!pointer) throw nb::python_error();
    return *static_cast<const T*>(pointer);
  }

  nb::object capsules_;
  ArrowView view_;
};

}  // namespace feedmill
