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

  void wait() {
    while (is_interrupted()) {
      if (PyErr_CheckSignals()) throw nb::python_error();
    }
  }

  void wake() {
    const WithoutGil unlocked;
    PyThread_release_lock(lock_);
  }

 private:
  bool is_interrupted() {
    const WithoutGil unlocked;
    return PyThread_acquire_lock_timed(lock_, -1, /*intr_flag=*/1) == PY_LOCK_INTR;
  }

  PyThread_type_lock lock_;
};

const Binding binding([](nb::module_& module) {
  nb::class_<Wakeup>(module, "Wakeup")
      .def(nb::init<>())
      .def("wait", &Wakeup::wait)
      .def("wake", &Wakeup::wake);
});

}  // namespace
}  // namespace feedmill
