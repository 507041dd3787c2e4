#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <optional>

#include "bindings/bindings.h"
#include "vocab/value_index.h"
#include "vocab/value_ranking.h"

namespace feedmill {
namespace {

uint32_t add(ValueTable& table, nb::handle values, nb::handle weights) {
  const ArrowInput input(values);
  std::optional<Buffer> each;
  if (!weights.is_none() &&
      each.emplace(weights).size() != input.view().length() * sizeof(int64_t)) {
    throw std::invalid_argument("there must be one weight for each value");
  }
  const WithoutGil unlocked;
  const uint32_t before = table.size();
  table.add(input.view(), each ? each->data<int64_t>() : nullptr);
  return table.size() - before;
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
  std::vector<uint32_t> numbers, starts;
  {
    const WithoutGil unlocked;
    numbers = table.by_class(starts);
    table.drop_slots();
  }
  return nb::make_tuple(take(table, numbers), starts);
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

// What `take` or `merged` gave.
struct HeldRanking {
  explicit HeldRanking(nb::tuple parts)
      : words(parts[1], true), bytes(parts[2], true), counts(parts[3], true) {
    ranking = {nb::cast<int64_t>(parts[0]), words.data<uint64_t>(), bytes.data(),
               counts.data<int64_t>()};
  }

  Buffer words, bytes, counts;
  Ranking ranking;
};

nb::tuple merged(nb::tuple first, nb::tuple second, int64_t most, bool holds_bytes,
                 bool is_signed) {
  const HeldRanking a(first), b(second);
  const int64_t size = std::min(most, a.ranking.size + b.ranking.size);
  const auto bytes_of = [=](const Ranking& each) {
    return holds_bytes ? each.words[std::min(size, each.size)] : 0;
  };
  const nb::object words = allocate((size + 1) * sizeof(uint64_t));
  const nb::object bytes = allocate(bytes_of(a.ranking) + bytes_of(b.ranking));
  const nb::tuple result = nb::make_tuple(size, words, bytes, allocate(size * sizeof(int64_t)));
  const HeldRanking out(result);
  {
    const WithoutGil unlocked;
    merge_rankings(a.ranking, b.ranking, holds_bytes, is_signed, out.ranking);
  }
  return result;
}

const Binding binding([](nb::module_& module) {
  module.def("count_columns", count_columns);
  module.def("merge_rankings", merged);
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
