#include "base/cpu.h"
#include "bindings/bindings.h"

namespace feedmill {
namespace {

std::vector<void (*)(nb::module_&)>& definitions() {
  static std::vector<void (*)(nb::module_&)> all;
  return all;
}

}  // namespace

Binding::Binding(void (*define)(nb::module_&)) { definitions().push_back(define); }

}  // namespace feedmill

NB_MODULE(_native, module) {
  using namespace feedmill;
  // A daemon thread still holds its objects at exit, which is not a leak worth reporting.
  nb::set_leak_warnings(false);
  nb::register_exception_translator([](const std::exception_ptr& caught, void*) {
    sleep_if_thread_is_exiting(caught);
    std::rethrow_exception(caught);
  });
  module.def("limit_instructions", [](int level) { limit_instructions(Instructions(level)); });
  for (const auto define : definitions()) define(module);
}
