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

// Before 3.14, an exiting Python ends any other thread that asks for the GIL by unwinding it. In
// C++ that aborts the process, so here such a thread sleeps for good, as it does from 3.14 on.
[[noreturn]] inline void sleep_for_good() {
  while (true) pause();
}

// That unwinding is no C++ exception, so a handler finds none.
inline void sleep_if_ended(const std::exception_ptr& caught) {
  if (!caught) sleep_for_good();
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
      sleep_for_good();
    }
  }

 private:
  PyThreadState* thread_;
};

// In place of nb::gil_scoped_acquire.
class WithGil {
 public:
  WithGil() {
    if (!Py_IsInitialized() && !PyGILState_GetThisThreadState()) sleep_for_good();
    try {
      before_ = PyGILState_Ensure();
    } catch (...) {
      sleep_for_good();
    }
  }
  WithGil(const WithGil&) = delete;
  ~WithGil() {
    // The unwinding may also have begun in Python code that was called meanwhile.
    if (!Py_IsInitialized() && !PyGILState_Check()) sleep_for_good();
    PyGILState_Release(before_);
  }

 private:
  PyGILState_STATE before_;
};

// The bytes of a Python buffer, held until this goes. Make and drop it with the GIL.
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
    return nb::module_::import_("pyarrow").attr("allocate_buffer")(size);
  } catch (...) {
    // Arrow lets go of the GIL, without which our callers must not drop their objects.
    sleep_if_ended(std::current_exception());
    throw;
  }
}

// A pyarrow array or record batch, held until this goes. Make and drop it with the GIL.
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
