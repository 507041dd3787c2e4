#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <numeric>
#include <optional>

#include "bindings/bindings.h"
#include "vocab/value_index.h"
#include "vocab/value_ranking.h"

namespace feedmill {
namespace {

void add(ValueTable& table, nb::handle values, nb::handle weights) {
  const ArrowInput input(values);
  std::optional<Buffer> each;
  if (!weights.is_none() &&
      each.emplace(weights).size() != input.view().length() * sizeof(int64_t)) {
    throw std::invalid_argument("there must be one weight for each value");
  }
  const WithoutGil unlocked;
  table.add(input.view(), each ? each->data<int64_t>() : nullptr);
}

void count_columns(const std::vector<ValueTable*>& tables, nb::handle batch) {
  const ArrowInput input(batch);
  if (input.view().child_count() != int64_t(tables.size())) input.view().refuse();
  const WithoutGil unlocked;
  for (size_t i = 0; i < tables.size(); ++i) tables[i]->add(input.view().field(i), nullptr);
}

std::vector<UnknownCount> unknown_counts(nb::handle values, nb::handle ids) {
  const ArrowInput given(values), found(ids);
  if (given.view().child_count() != found.view().child_count()) found.view().refuse();
  std::vector<UnknownCount> counts;
  const WithoutGil unlocked;
  for (int64_t i = 0; i < given.view().child_count(); ++i) {
    counts.push_back(count_unknown(given.view().field(i), found.view().field(i)));
  }
  return counts;
}

// Copies out the values with these numbers, and clears the table. Returns how many they are, their
// integers or offsets, their bytes and their counts.
nb::tuple take(ValueTable& table, const std::vector<uint32_t>& numbers) {
  const size_t size = numbers.size();
  nb::object words = allocate((size + 1) * sizeof(uint64_t));
  nb::object counts = allocate(size * sizeof(int64_t));
  const Buffer words_out(words, true), counts_out(counts, true);
  uint64_t* word = words_out.data<uint64_t>();
  std::vector<const uint8_t*> places(table.holds_bytes() ? size : 0);
  {
    const WithoutGil unlocked;
    word[0] = 0;
    for (size_t i = 0; i < size; ++i) {
      if (i + 16 < size) table.prefetch(numbers[i + 16]);
      counts_out.data<int64_t>()[i] = table.count(numbers[i]);
      if (table.holds_bytes()) {
        places[i] = table.bytes(numbers[i]).data;
        word[i + 1] = word[i] + table.bytes(numbers[i]).size;
      } else {
        word[i] = table.integer(numbers[i]);
      }
    }
  }
  nb::object data = allocate(table.holds_bytes() ? word[size] : 0);
  const Buffer data_out(data, true);
  {
    const WithoutGil unlocked;
    for (size_t i = 0; i < places.size(); ++i) {
      if (i + 16 < size) __builtin_prefetch(places[i + 16]);
      std::copy_n(places[i], word[i + 1] - word[i], data_out.data() + word[i]);
    }
    table.clear();
  }
  return nb::make_tuple(size, words, data, counts);
}

nb::tuple drained(ValueTable& table) {
  std::vector<uint32_t> numbers;
  {
    const WithoutGil unlocked;
    table.drop_slots();
    numbers.resize(table.size());
    std::iota(numbers.begin(), numbers.end(), 1);
  }
  return take(table, numbers);
}

nb::tuple ranked(ValueTable& table, int64_t least, uint64_t most, bool is_signed) {
  std::vector<uint32_t> numbers;
  {
    const WithoutGil unlocked;
    table.drop_slots();
    numbers = rank_values(table, least, most, is_signed);
  }
  return take(table, numbers);
}

const Binding binding([](nb::module_& module) {
  module.def("count_columns", count_columns);
  module.def("unknown_counts", unknown_counts);
  nb::class_<ValueTable>(module, "ValueTable")
      .def(nb::init<bool>())
      .def("reserve", &ValueTable::reserve, nb::call_guard<WithoutGil>())
      .def("add", add, nb::arg("values"), nb::arg("weights").none())
      .def("drained", drained)
      .def("ranked", ranked);
});

}  // namespace
}  // namespace feedmill
