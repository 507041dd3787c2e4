#include "transform/program.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "bindings/python_values.h"
#include "transform/moments.h"

namespace feedmill {
namespace {

// Handing the GIL over would take longer than the kernels do for fewer rows.
constexpr int64_t kLeastRowsWithoutGil = 32;

// Holds the array that a kernel was made from.
template <Kernel (*make)(const ArrowView&)>
Kernel made_from(nb::handle constants) {
  auto input = std::make_shared<ArrowInput>(constants);
  Kernel kernel;
  {
    const WithoutGil unlocked;
    kernel = make(input->view());
  }
  return [input, kernel](const Inputs& inputs, FlatArray& out) { kernel(inputs, out); };
}

[[noreturn]] void raise_fault(size_t call, int64_t row) {
  const nb::object error = nb::module_::import_("feedmill._native").attr("KernelFault");
  PyErr_SetObject(error.ptr(), nb::make_tuple(call, row).ptr());
  throw nb::python_error();
}

// Each is an object of its own, and waiting for them one by one would take half of a batch's time.
void prefetch_values(PyObject* dict) {
  if (!dict || !PyDict_CheckExact(dict)) return;
  PyObject* value;
  for (Py_ssize_t at = 0; PyDict_Next(dict, &at, nullptr, &value);) {
    __builtin_prefetch(value);
    __builtin_prefetch(reinterpret_cast<char*>(value) + sizeof(PyASCIIObject));
  }
}

template <typename T>
T* opened(nb::object capsule, const char* name) {
  void* pointer = PyCapsule_GetPointer(capsule.ptr(), name);
  if (!pointer) throw nb::python_error();
  return static_cast<T*>(pointer);
}

class Program {
 public:
  Program(std::vector<std::pair<nb::object, char>> inputs,
          const std::vector<std::tuple<Kernel, std::vector<size_t>, char>>& calls,
          std::vector<std::pair<nb::object, size_t>> outputs, nb::callable import)
      : outputs_(std::move(outputs)), import_(import) {
    for (const auto& [key, format] : inputs) inputs_.push_back({key, format, setter_for(format)});
    for (const auto& [kernel, from, format] : calls) calls_.push_back({kernel, from, format});
  }

  // An output that is one of the batch's columns is handed on, and keeps no other alive.
  nb::object of_arrow(nb::handle batch) const {
    const nb::object capsules = batch.attr("__arrow_c_array__")();
    ArrowArray& array = *opened<ArrowArray>(capsules[1], "arrow_array");
    const ArrowView view(*opened<ArrowSchema>(capsules[0], "arrow_schema"), array);
    Inputs columns;
    for (int64_t i = 0; i < view.child_count(); ++i) columns.push_back(view.field(i));
    std::vector<ArrowArray*> handed_on;
    for (const auto& [_, number] : outputs_) {
      if (number < columns.size()) handed_on.push_back(array.children[number]);
    }
    try {
      const int64_t rows = view.length();
      return as_batch(run(FlatArrays(columns.size()), columns, rows), rows, handed_on);
    } catch (const CallFault& fault) {
      raise_fault(fault.call, fault.row);
    }
  }

  nb::object of_row(nb::handle row) const {
    const auto get = [&](int64_t, size_t input) { return item(row.ptr(), input); };
    FlatArrays results;
    if (!of_values(get, 1, results)) return nb::none();
    const nb::dict values;
    for (size_t i = 0; i < results.size(); ++i)
      values[outputs_[i].first] = first_value(*results[i]);
    return values;
  }

  nb::object of_rows(nb::list rows) const {
    const auto get = [&](int64_t row, size_t input) {
      if (input == 0) prefetch_values(at(rows.ptr(), row + 1));
      return item(at(rows.ptr(), row), input);
    };
    return batch_of_values(get, rows.size());
  }

  nb::object of_columns(nb::handle columns) const {
    std::vector<nb::object> lists;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const nb::object& list = lists.emplace_back(nb::borrow(item(columns.ptr(), i)));
      if (!list || !PyList_CheckExact(list.ptr()) || nb::len(list) != nb::len(lists[0])) {
        return nb::none();
      }
    }
    const auto get = [&](int64_t row, size_t input) { return at(lists[input].ptr(), row); };
    return batch_of_values(get, nb::len(lists.at(0)));
  }

 private:
  struct Input {
    nb::object key;
    char format;
    ValueSetter set;
  };

  // These two give null where there is none.
  static PyObject* at(PyObject* list, int64_t row) {
    return row < PyList_GET_SIZE(list) ? PyList_GET_ITEM(list, row) : nullptr;
  }
  PyObject* item(PyObject* dict, size_t input) const {
    if (!dict || !PyDict_CheckExact(dict)) return nullptr;
    PyObject* value = PyDict_GetItemWithError(dict, inputs_[input].key.ptr());
    if (!value) PyErr_Clear();
    return value;
  }

  template <typename Get>
  bool of_values(Get get, int64_t rows, FlatArrays& results) const try {
    FlatArrays given;
    given.reserve(inputs_.size() + calls_.size());
    for (const Input& each : inputs_)
      given.push_back(std::make_shared<FlatArray>(each.format, rows));
    for (int64_t row = 0; row < rows; ++row) {
      for (size_t i = 0; i < inputs_.size(); ++i) {
        PyObject* value = get(row, i);
        if (!value || !inputs_[i].set(value, *given[i], row)) return false;
      }
    }
    Inputs columns;
    columns.reserve(given.capacity());
    for (const auto& each : given) columns.push_back(each->view());
    results = run(std::move(given), std::move(columns), rows);
    return true;
  } catch (const ValueFault&) {
    return false;
  } catch (const CallFault&) {
    return false;
  }

  template <typename Get>
  nb::object batch_of_values(Get get, int64_t rows) const {
    FlatArrays results;
    return of_values(get, rows, results) ? as_batch(std::move(results), rows) : nb::none();
  }

  FlatArrays run(FlatArrays every, Inputs columns, int64_t rows) const {
    std::optional<WithoutGil> unlocked;
    if (rows >= kLeastRowsWithoutGil) unlocked.emplace();
    for (auto& each : run_calls(calls_, std::move(columns), rows)) every.push_back(std::move(each));
    FlatArrays results;
    results.reserve(outputs_.size());
    for (const auto& output : outputs_) results.push_back(every.at(output.second));
    return results;
  }

  nb::object as_batch(FlatArrays results, int64_t rows,
                      const std::vector<ArrowArray*>& handed_on = {}) const {
    ArrowArray root = exported(std::move(results), rows, handed_on);
    try {
      return import_(reinterpret_cast<uintptr_t>(&root));
    } catch (const nb::python_error&) {
      if (root.release) root.release(&root);
      throw;
    }
  }

  std::vector<Input> inputs_;
  std::vector<Call> calls_;
  std::vector<std::pair<nb::object, size_t>> outputs_;
  nb::callable import_;
};

void add_moments(Moments& moments, nb::handle values) {
  const ArrowInput input(values);
  try {
    const WithoutGil unlocked;
    moments.add(input.view());
  } catch (const ValueFault& fault) {
    raise_fault(0, fault.row);
  }
}

nb::tuple totals(const Moments& moments) {
  const auto& sums = moments.by_exponent();
  const nb::bytes bytes(sums.data(), sums.size() * sizeof(Moments::Sums));
  return nb::make_tuple(moments.count(), moments.first_exponent(), bytes);
}

const Binding binding([](nb::module_& module) {
  module.attr("KernelFault") =
      nb::steal(PyErr_NewException("feedmill._native.KernelFault", nullptr, nullptr));
  nb::class_<Kernel>(module, "Kernel")
      .def_static("fill_null", made_from<kernels::fill_null>)
      .def_static("exact_cast", kernels::exact_cast)
      .def_static("clip", made_from<kernels::clip>)
      .def_static("log1p", kernels::log1p)
      .def_static("normalize", kernels::normalize)
      .def_static("bucketize", made_from<kernels::bucketize>)
      .def_static("hash", kernels::hash)
      .def_static("cross", kernels::cross)
      .def_static("find", made_from<kernels::find>);
  nb::class_<Program>(module, "Program")
      .def(nb::init<std::vector<std::pair<nb::object, char>>,
                    const std::vector<std::tuple<Kernel, std::vector<size_t>, char>>&,
                    std::vector<std::pair<nb::object, size_t>>, nb::callable>())
      .def("of_arrow", &Program::of_arrow)
      .def("of_row", &Program::of_row, nb::arg("row").none())
      .def("of_rows", &Program::of_rows)
      .def("of_columns", &Program::of_columns);
  nb::class_<Moments>(module, "Moments")
      .def(nb::init<>())
      .def("add", add_moments)
      .def("totals", totals);
});

}  // namespace
}  // namespace feedmill
