#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <deque>

#include "base/numbers.h"
#include "bindings/lent_memory.h"
#include "rows/token_lists.h"

namespace feedmill {
namespace {

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the tokens, their offsets and the sequences differ");
}

// Whether a batch's columns are lists of integers with no nulls, and agree in every row's tokens.
// The first has the ids, and the one numbered `lengths`, if any, those of a pack's samples.
bool are_in_line(nb::handle batch, const std::vector<int64_t>& columns, int64_t lengths) {
  const ArrowInput input(batch);
  std::vector<int64_t> rows;
  for (const int64_t column : columns) {
    require(0 <= column && column < input.view().child_count());
    const std::optional<IntegerLists> lists = integer_lists(input.view().field(column));
    if (!lists) return false;
    if (rows.empty()) rows = lists->offsets;
    if (column == lengths ? !sample_offsets(*lists, rows) : lists->offsets != rows) return false;
  }
  return true;
}

// Keeps a block's memory alive. Every bound is checked here, so that the kernels need not.
struct CheckedBlock {
  CheckedBlock(nb::handle ids, nb::handle labels, nb::handle lengths,
               const std::vector<nb::object>& extras, std::vector<int64_t> sizes)
      : extra_sizes(std::move(sizes)) {
    block.ids = open(ids, columns[0]);
    block.labels = labels.is_none() ? block.ids : open(labels, columns[1]);
    if (!lengths.is_none()) {
      const ArrowInput input(lengths);
      documents = sample_offsets(integer_lists(input.view()).value(), rows).value();
    }
    const std::vector<int64_t>& inner = lengths.is_none() ? rows : documents;
    block.rows = rows.data(), block.rows_end = rows.data() + rows.size();
    block.documents = inner.data(), block.documents_end = inner.data() + inner.size();
    require(extras.size() == extra_sizes.size());
    for (size_t i = 0; i < extras.size(); ++i) {
      const Buffer& buffer = held.emplace_back(extras[i]);
      const int64_t each = extra_sizes[i];
      require(each >= 0 && (!each || size_t(size()) <= buffer.size() / each));
      block.extras.push_back(buffer.data());
    }
  }
  CheckedBlock(const CheckedBlock&) = delete;

  int64_t size() const { return rows.back(); }

  Integers open(nb::handle array, std::optional<ArrowInput>& input) {
    const auto [items, offsets] = integer_lists(input.emplace(array).view()).value();
    require(rows.empty() || rows == offsets);
    rows = offsets;
    if (visit_kind(items.kind, [](auto zero) { return sizeof(zero) <= 2; })) return items;
    // Half the memory for a small vocabulary, and fresh pages cost more than the copy.
    const Buffer& few = held.emplace_back(allocate(size() * sizeof(uint16_t)), true);
    bool fits;
    {
      const WithoutGil unlocked;
      fits = narrow_ids(items, size(), few.data<uint16_t>());
    }
    if (!fits) return held.pop_back(), items;
    input.reset();
    return {few.data(), 'S'};
  }

  std::vector<int64_t> extra_sizes, rows, documents;
  std::optional<ArrowInput> columns[2];
  std::deque<Buffer> held;
  TokenBlock block{};
};

struct CheckedWindow {
  CheckedWindow(const std::vector<std::tuple<nb::object, int64_t, int64_t>>& given,
                std::vector<int64_t> sizes, std::optional<uint64_t> key, bool follows)
      : extra_sizes(std::move(sizes)) {
    std::vector<TokenRun> runs;
    int64_t total = 0;
    for (const auto& [object, start, stop] : given) {
      const auto& checked = nb::cast<const CheckedBlock&>(held.emplace_back(object));
      require(0 <= start && start <= stop && stop <= checked.size());
      require((total += stop - start) <= int64_t{1} << 32 && checked.extra_sizes == extra_sizes);
      runs.push_back({checked.block, start, stop});
    }
    const WithoutGil unlocked;
    window.emplace(std::move(runs), key, follows);
  }
  CheckedWindow(const CheckedWindow&) = delete;

  std::vector<int64_t> extra_sizes;
  std::vector<nb::object> held;
  std::optional<TokenWindow> window;
};

struct CheckedSpans {
  explicit CheckedSpans(const std::vector<std::tuple<nb::object, int64_t, int64_t>>& given) {
    for (const auto& [object, start, stop] : given) {
      const auto& checked = nb::cast<const CheckedWindow&>(held.emplace_back(object));
      require(0 <= start && start < stop && stop <= checked.window->size());
      require(spans.empty() || checked.extra_sizes == extra_sizes);
      extra_sizes = checked.extra_sizes;
      spans.push_back({&*checked.window, start, stop, size += stop - start});
    }
  }

  std::vector<nb::object> held;
  std::vector<TokenSpan> spans;
  std::vector<int64_t> extra_sizes;
  int64_t size = 0;
};

// Many batches at once, since each call hands the GIL to another thread and back, and leaves the
// interpreter out of the CPU's cache.
std::vector<Sequences> cut(const CheckedSpans& source, nb::handle starts_object,
                           nb::handle counts_object, int64_t rows, int64_t length, int64_t pad_id,
                           const std::vector<int64_t>& extra_sizes) {
  const Buffer starts_buffer(starts_object), counts_buffer(counts_object);
  const int64_t *starts = starts_buffer.data<int64_t>(), *counts = counts_buffer.data<int64_t>();
  require(counts_buffer.size() == starts_buffer.size() && rows > 0 && length > 0);
  require(rows <= INT32_MAX / length &&
          (source.spans.empty() || source.extra_sizes == extra_sizes));
  const int64_t batches = starts_buffer.size() / sizeof(int64_t) / rows;
  for (int64_t row = 0; row < batches * rows; ++row) {
    require(0 <= counts[row] && counts[row] <= length);
    require(!counts[row] || (starts[row] >= 0 && starts[row] <= source.size - counts[row]));
  }
  const WithoutGil unlocked;
  std::vector<Sequences> made;
  for (int64_t row = 0; row < batches * rows; row += rows) {
    made.push_back(
        cut_sequences(source.spans, starts + row, counts + row, rows, length, pad_id, extra_sizes));
  }
  return made;
}

nb::tuple as_tensors(const Sequences& batch, nb::callable from_capsule) {
  constexpr uint8_t integers = 0;
  const auto matrix = [&](size_t number) -> nb::object {
    const size_t size = batch.matrices.size / 3;
    const Memory own = batch.matrices.part(number * size, (number + 1) * size);
    return tensors(own, integers, sizeof(int64_t), batch.rows, batch.length, true, from_capsule)[0];
  };
  const int64_t count = batch.bounds.size / (2 * sizeof(int32_t));
  const nb::list bounds =
      tensors(batch.bounds, integers, sizeof(int32_t), count, 2, false, from_capsule);
  return nb::make_tuple(matrix(0), matrix(1), matrix(2), bounds[0], bounds[1], batch.longest);
}

const Binding binding([](nb::module_& module) {
  using Stretches = const std::vector<std::tuple<nb::object, int64_t, int64_t>>&;
  nb::class_<Sequences>(module, "Sequences")
      .def_ro("rows", &Sequences::rows)
      .def_ro("length", &Sequences::length)
      .def_ro("matrices", &Sequences::matrices, nb::rv_policy::copy)
      .def_ro("extras", &Sequences::extras, nb::rv_policy::copy)
      .def_ro("bounds", &Sequences::bounds, nb::rv_policy::copy)
      .def_ro("longest", &Sequences::longest)
      .def("tensors", as_tensors);
  module.def("are_in_line", are_in_line);
  nb::class_<CheckedBlock>(module, "TokenBlock")
      .def(nb::init<nb::handle, nb::handle, nb::handle, const std::vector<nb::object>&,
                    std::vector<int64_t>>(),
           nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg())
      .def("__len__", &CheckedBlock::size);
  nb::class_<CheckedWindow>(module, "TokenWindow")
      .def(nb::init<Stretches, std::vector<int64_t>, std::optional<uint64_t>, bool>(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<CheckedSpans>(module, "TokenSpans").def(nb::init<Stretches>()).def("cut", cut);
});

}  // namespace
}  // namespace feedmill
