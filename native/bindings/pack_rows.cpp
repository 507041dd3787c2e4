#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "bindings/bindings.h"
#include "rows/exact_numbers.h"
#include "rows/packer.h"

namespace feedmill {
namespace {

using WantedGroup =
    std::pair<char, std::vector<int64_t>>;  // a kind of number, and columns by index

nb::handle number_fault;

// Signed integers need not be widened first, since a record stores only the bytes that sign
// extension cannot restore.
char working_kind(const ArrowView& batch, const std::vector<int64_t>& indices, char asked) {
  constexpr std::string_view by_size = "csil";
  size_t widest = 0;
  for (const int64_t index : indices) {
    if (index < 0 || index >= batch.child_count()) throw nb::index_error();
    widest = std::max(widest, by_size.find(batch.field(index).format()[0]));
  }
  const size_t most = by_size.find(asked);
  return most != by_size.npos && widest < most ? by_size[widest] : asked;
}

nb::tuple pack_rows(nb::handle batch, const std::vector<WantedGroup>& wanted,
                    nb::callable allocate) {
  const ArrowInput input(batch);
  const int64_t rows = input.view().length();
  std::vector<ExactNumbers> converted;
  std::vector<ColumnGroup> groups;
  std::vector<int> widths;
  int64_t stride = 0, bad_row = rows;
  size_t bad_group = 0, bad_column = 0;
  {
    const WithoutGil unlocked;
    for (const auto& [asked, indices] : wanted) {
      const char kind = working_kind(input.view(), indices, asked);
      ColumnGroup& group = groups.emplace_back(ColumnGroup{{}, size_of_kind(kind)});
      for (const int64_t index : indices) {
        const ExactNumbers& numbers =
            converted.emplace_back(exact_numbers(input.view().field(index), kind));
        if (numbers.bad_row >= 0 && numbers.bad_row < bad_row) {
          bad_row = numbers.bad_row;
          bad_group = groups.size() - 1;
          bad_column = group.columns.size();
        }
        group.columns.push_back(numbers.data);
      }
      widths.push_back(bad_row < rows ? group.size : narrowest_width(group, rows));
      stride += widths.back() * indices.size();
    }
  }
  if (bad_row < rows) {
    PyErr_SetObject(number_fault.ptr(), nb::make_tuple(bad_group, bad_column, bad_row).ptr());
    throw nb::python_error();
  }

  const nb::object records = allocate(rows * stride);
  const Buffer out(records, true);
  if (out.size() < size_t(rows * stride)) throw std::length_error("too little was allocated");
  {
    const WithoutGil unlocked;
    uint8_t* segment = out.data();
    for (size_t i = 0; i < groups.size(); ++i) {
      pack_group(groups[i], widths[i], rows, segment, stride);
      segment += widths[i] * groups[i].columns.size();
    }
  }
  return nb::make_tuple(records, widths);
}

const Binding binding([](nb::module_& module) {
  number_fault = PyErr_NewException("feedmill._native.NumberFault", nullptr, nullptr);
  module.attr("NumberFault") = number_fault;
  module.def("pack_rows", pack_rows);
});

}  // namespace
}  // namespace feedmill
