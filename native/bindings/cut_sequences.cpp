#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "base/numbers.h"
#include "bindings/bindings.h"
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
// interpreter out of the CPU's cache. They share their memory `together` at a time.
nb::tuple cut(const CheckedSpans& source, nb::handle starts_object, nb::handle counts_object,
              int64_t rows, int64_t length, int64_t pad_id, const std::vector<int64_t>& extra_sizes,
              int64_t together) {
  const Buffer starts_buffer(starts_object), counts_buffer(counts_object);
  const int64_t *starts = starts_buffer.data<int64_t>(), *counts = counts_buffer.data<int64_t>();
  require(counts_buffer.size() == starts_buffer.size() && rows > 0 && length > 0);
  require(together > 0);
  require(rows <= INT32_MAX / length &&
          (source.spans.empty() || source.extra_sizes == extra_sizes));
  const int64_t batches = starts_buffer.size() / sizeof(int64_t) / rows, tokens = rows * length;
  for (int64_t row = 0; row < batches * rows; ++row) {
    require(0 <= counts[row] && counts[row] <= length);
    require(!counts[row] || (starts[row] >= 0 && starts[row] <= source.size - counts[row]));
  }

  nb::list memory;
  std::vector<SequenceBatch> outs;
  for (int64_t first = 0; first < batches; first += together) {
    const int64_t count = std::min(together, batches - first);
    nb::list buffers;
    const auto add = [&](int64_t token_bytes) {
      const nb::object buffer = allocate(count * tokens * token_bytes);
      buffers.append(buffer);
      return Buffer(buffer, true).data();
    };
    auto* ids = reinterpret_cast<int64_t*>(add(3 * sizeof(int64_t)));
    std::vector<uint8_t*> extras;
    for (const int64_t size : extra_sizes) extras.push_back(add(size));
    for (int64_t batch = 0; batch < count; ++batch, ids += 3 * tokens) {
      outs.push_back(
          {rows, length, pad_id, ids, ids + tokens, ids + 2 * tokens, extras, extra_sizes});
      for (size_t i = 0; i < extras.size(); ++i) extras[i] += tokens * extra_sizes[i];
    }
    memory.append(buffers);
  }
  std::vector<int32_t> bounds, longest;
  std::vector<int64_t> ends{0};
  {
    const WithoutGil unlocked;
    for (int64_t batch = 0; batch < batches; ++batch) {
      const std::vector<int32_t> own =
          cut_sequences(source.spans, starts + batch * rows, counts + batch * rows, outs[batch]);
      int32_t& most = longest.emplace_back(0);
      for (size_t i = 1; i < own.size(); ++i) most = std::max(most, own[i] - own[i - 1]);
      // For the queries, and for the keys.
      for (int copy = 0; copy < 2; ++copy) {
        bounds.insert(bounds.end(), own.begin(), own.end());
        ends.push_back(bounds.size());
      }
    }
  }
  const nb::bytearray offsets(bounds.data(), bounds.size() * sizeof(int32_t));
  return nb::make_tuple(memory, offsets, ends, longest);
}

const Binding binding([](nb::module_& module) {
  using Stretches = const std::vector<std::tuple<nb::object, int64_t, int64_t>>&;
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
