#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "rows/memory.h"
#include "rows/records.h"

namespace feedmill {
namespace {

nb::handle number_fault;

nb::tuple pack_rows(nb::handle batch, const std::vector<WantedGroup>& wanted, bool is_apart) {
  const ArrowInput input(batch);
  std::optional<Records> records;
  Memory memory;
  {
    const WithoutGil unlocked;
    if (!records.emplace(input.view(), wanted).fault) {
      const size_t size = input.view().length() * records->stride();
      memory = is_apart ? batch_memory(size) : block_memory(size, size);
      records->write(memory.data.get());
    }
  }
  if (records->fault) {
    const auto [group, column, row] = *records->fault;
    PyErr_SetObject(number_fault.ptr(), nb::make_tuple(group, column, row).ptr());
    throw nb::python_error();
  }
  return nb::make_tuple(std::move(memory), records->widths());
}

const Binding binding([](nb::module_& module) {
  number_fault = PyErr_NewException("feedmill._native.NumberFault", nullptr, nullptr);
  module.attr("NumberFault") = number_fault;
  module.def("pack_rows", pack_rows);
});

}  // namespace
}  // namespace feedmill
