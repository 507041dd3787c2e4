#include "bindings/bindings.h"
#include "parquet/moved_row_group.h"
#include "transform/flat_array.h"

namespace feedmill {
namespace {

// It keeps the GIL, since a footer takes less time than handing that over would.
nb::list row_groups(nb::handle footer, int64_t shift) {
  const Buffer bytes(footer);
  nb::list groups;
  for (const std::string& each : moved_row_groups({bytes.data(), bytes.size()}, shift)) {
    groups.append(nb::bytes(each.data(), each.size()));
  }
  return groups;
}

void add_string_bits(nb::handle strings, nb::handle totals) {
  const ArrowInput input(strings);
  const Buffer out(totals, true);
  const int64_t rows = input.view().length();
  if (out.size() != rows * sizeof(int64_t)) throw std::invalid_argument("one total for each row");
  int64_t* const bits = out.data<int64_t>();
  const WithoutGil unlocked;
  for (int64_t i = 0; i < input.view().child_count() && rows; ++i) {
    const ArrowView column = input.view().field(i);
    const auto add = [&](auto get) {
      for (int64_t row = 0; row < rows; ++row) bits[row] += 8 * get(row).size;
      each_null(column, [&](int64_t row) { bits[row] -= 8 * get(row).size; });
    };
    if (!visit_bytes(column, add)) column.refuse();
  }
}

const Binding binding([](nb::module_& module) {
  module.def("moved_row_groups", row_groups);
  module.def("add_string_bits", add_string_bits);
});

}  // namespace
}  // namespace feedmill
