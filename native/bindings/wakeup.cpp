#include "bindings/bindings.h"

namespace feedmill {
namespace {

// Wakes one thread, once. Python's locks wake it while holding the GIL, so it at once sleeps again.
class Wakeup {
 public:
  Wakeup() : lock_(PyThread_allocate_lock()) {
    if (!lock_) throw std::bad_alloc();
    PyThread_acquire_lock(lock_, NOWAIT_LOCK);
  }
  Wakeup(const Wakeup&) = delete;
  ~Wakeup() { PyThread_free_lock(lock_); }

  // With no limit where `seconds` is negative. Gives whether it was woken.
  bool wait(double seconds) {
    PyLockStatus status;
    while ((status = sleep(seconds)) == PY_LOCK_INTR) {
      if (PyErr_CheckSignals()) throw nb::python_error();
    }
    return status == PY_LOCK_ACQUIRED;
  }

  void wake() {
    const WithoutGil unlocked;
    PyThread_release_lock(lock_);
  }

 private:
  PyLockStatus sleep(double seconds) {
    const WithoutGil unlocked;
    return PyThread_acquire_lock_timed(lock_, seconds < 0 ? -1 : seconds * 1e6, /*intr_flag=*/1);
  }

  PyThread_type_lock lock_;
};

const Binding binding([](nb::module_& module) {
  nb::class_<Wakeup>(module, "Wakeup")
      .def(nb::init<>())
      .def("wait", &Wakeup::wait, nb::arg("seconds") = -1.0)
      .def("wake", &Wakeup::wake);
});

}  // namespace
}  // namespace feedmill
