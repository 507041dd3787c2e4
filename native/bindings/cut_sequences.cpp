#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "base/numbers.h"
#include "bindings/bindings.h"
#include "rows/sequences.h"

namespace feedmill {
namespace {

using IntegersPair = std::pair<nb::object, char>;
// The ids, labels, extras, and the offsets of the rows and of the documents.
using BlockTuple =
    std::tuple<IntegersPair, IntegersPair, std::vector<nb::object>, nb::object, nb::object>;
using RunTuple = std::tuple<BlockTuple, int64_t, int64_t>;

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the tokens, their offsets and the sequences differ");
}

int64_t size_of(char integer_kind) {
  require(std::string_view("cCsSiIlL").find(integer_kind) != std::string_view::npos);
  return visit_kind(integer_kind, [](auto zero) { return sizeof(zero); });
}

// Keeps the blocks' memory alive. Every bound is checked here, so that the kernels need not.
struct CheckedWindow {
  CheckedWindow(const std::vector<RunTuple>& given, std::vector<int64_t> sizes,
                std::optional<uint64_t> key, bool follows)
      : extra_sizes(std::move(sizes)) {
    std::vector<TokenRun> runs;
    int64_t total = 0;
    for (const auto& [block, start, stop] : given) {
      require(0 <= start && start <= stop && (total += stop - start) <= int64_t{1} << 32);
      runs.push_back({open(block, stop), start, stop});
    }
    const WithoutGil unlocked;
    window.emplace(std::move(runs), key, follows);
  }
  CheckedWindow(const CheckedWindow&) = delete;

  TokenBlock open(const BlockTuple& given, int64_t tokens) {
    const auto& [ids, labels, extras, rows, documents] = given;
    const auto values = [&](nb::handle object, int64_t size) {
      const Buffer& buffer = held.emplace_back(object);
      require(size >= 0 && (!size || size_t(tokens) <= buffer.size() / size));
      return buffer.data();
    };
    const auto integers = [&](const IntegersPair& each) {
      return Integers{values(each.first, size_of(each.second)), each.second};
    };
    const auto offsets = [&](nb::handle object, const int64_t*& first, const int64_t*& last) {
      const Buffer& buffer = held.emplace_back(object);
      first = buffer.data<int64_t>();
      last = first + buffer.size() / sizeof(int64_t);
      require(first < last && last[-1] >= tokens && std::is_sorted(first, last));
    };
    TokenBlock block{integers(ids), integers(labels), {}, {}, {}, {}, {}};
    require(extras.size() == extra_sizes.size());
    for (size_t i = 0; i < extras.size(); ++i) {
      block.extras.push_back(values(extras[i], extra_sizes[i]));
    }
    offsets(rows, block.rows, block.rows_end);
    offsets(documents, block.documents, block.documents_end);
    return block;
  }

  std::vector<int64_t> extra_sizes;
  std::deque<Buffer> held;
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

// Several batches at once, since each call hands the GIL to another thread and back.
nb::tuple cut(const CheckedSpans& source, nb::handle starts_object, nb::handle counts_object,
              int64_t rows, int64_t length, int64_t pad_id,
              const std::vector<int64_t>& extra_sizes) {
  const Buffer starts_buffer(starts_object), counts_buffer(counts_object);
  const int64_t *starts = starts_buffer.data<int64_t>(), *counts = counts_buffer.data<int64_t>();
  require(counts_buffer.size() == starts_buffer.size() && rows > 0 && length > 0);
  require(rows <= INT32_MAX / length &&
          (source.spans.empty() || source.extra_sizes == extra_sizes));
  const int64_t batches = starts_buffer.size() / sizeof(int64_t) / rows, tokens = rows * length;
  for (int64_t row = 0; row < batches * rows; ++row) {
    require(0 <= counts[row] && counts[row] <= length);
    require(!counts[row] || (starts[row] >= 0 && starts[row] <= source.size - counts[row]));
  }

  const nb::object matrices = allocate(batches * 3 * tokens * sizeof(int64_t));
  int64_t* ids = Buffer(matrices, true).data<int64_t>();
  std::vector<uint8_t*> extra_data;
  nb::list extras;
  for (const int64_t size : extra_sizes) {
    const nb::object buffer = allocate(batches * tokens * size);
    extras.append(buffer);
    extra_data.push_back(Buffer(buffer, true).data());
  }
  std::vector<std::vector<int32_t>> bounds;
  {
    const WithoutGil unlocked;
    for (int64_t row = 0; row < batches * rows; row += rows, ids += 3 * tokens) {
      const SequenceBatch batch{rows,         length,           pad_id,     ids,
                                ids + tokens, ids + 2 * tokens, extra_data, extra_sizes};
      bounds.push_back(cut_sequences(source.spans, starts + row, counts + row, batch));
      for (size_t i = 0; i < extra_data.size(); ++i) extra_data[i] += tokens * extra_sizes[i];
    }
  }
  nb::list documents;
  for (const std::vector<int32_t>& each : bounds) {
    int32_t longest = 0;
    for (size_t i = 1; i < each.size(); ++i) longest = std::max(longest, each[i] - each[i - 1]);
    const nb::bytearray offsets(each.data(), each.size() * sizeof(int32_t));
    documents.append(nb::make_tuple(offsets, longest));
  }
  return nb::make_tuple(matrices, documents, extras);
}

nb::object narrowed(nb::handle ids, char kind) {
  const Buffer given(ids);
  const int64_t count = given.size() / size_of(kind);
  nb::object result = allocate(count * sizeof(uint16_t));
  const Buffer out(result, true);
  bool fits;
  {
    const WithoutGil unlocked;
    fits = narrow_ids({given.data(), kind}, count, out.data<uint16_t>());
  }
  return fits ? result : nb::none();
}

const Binding binding([](nb::module_& module) {
  nb::class_<CheckedWindow>(module, "TokenWindow")
      .def(nb::init<const std::vector<RunTuple>&, std::vector<int64_t>, std::optional<uint64_t>,
                    bool>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<CheckedSpans>(module, "TokenSpans")
      .def(nb::init<const std::vector<std::tuple<nb::object, int64_t, int64_t>>&>())
      .def("cut", cut);
  module.def("narrowed_ids", narrowed);
});

}  // namespace
}  // namespace feedmill
