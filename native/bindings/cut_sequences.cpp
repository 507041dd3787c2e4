#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cstring>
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
      require(std::string_view("cCsSiIlL").find(each.second) != std::string_view::npos);
      const int64_t size = visit_kind(each.second, [](auto zero) { return sizeof(zero); });
      return Integers{values(each.first, size), each.second};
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

nb::tuple cut(const CheckedSpans& source, nb::handle starts_object, nb::handle counts_object,
              int64_t length, int64_t pad_id, const std::vector<int64_t>& extra_sizes) {
  const Buffer starts(starts_object), counts(counts_object);
  const int64_t rows = starts.size() / sizeof(int64_t);
  require(counts.size() == starts.size() && length > 0 && rows <= INT32_MAX / length);
  require(source.spans.empty() || source.extra_sizes == extra_sizes);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t start = starts.data<int64_t>()[row], count = counts.data<int64_t>()[row];
    require(0 <= count && count <= length);
    require(!count || (start >= 0 && start <= source.size - count));
  }

  const int64_t tokens = rows * length;
  const nb::object matrices = allocate(3 * tokens * sizeof(int64_t));
  int64_t* ids = Buffer(matrices, true).data<int64_t>();
  SequenceBatch batch{rows, length, pad_id, ids, ids + tokens, ids + 2 * tokens, {}, extra_sizes};
  nb::list extras;
  for (const int64_t size : extra_sizes) {
    const nb::object buffer = allocate(tokens * size);
    extras.append(buffer);
    batch.extras.push_back(Buffer(buffer, true).data());
  }
  std::vector<int32_t> bounds;
  int32_t longest = 0;
  {
    const WithoutGil unlocked;
    bounds = cut_sequences(source.spans, starts.data<int64_t>(), counts.data<int64_t>(), batch);
    for (size_t i = 1; i < bounds.size(); ++i) {
      longest = std::max(longest, bounds[i] - bounds[i - 1]);
    }
  }
  const nb::bytearray offsets(bounds.data(), bounds.size() * sizeof(int32_t));
  return nb::make_tuple(matrices, offsets, longest, extras);
}

const Binding binding([](nb::module_& module) {
  nb::class_<CheckedWindow>(module, "TokenWindow")
      .def(nb::init<const std::vector<RunTuple>&, std::vector<int64_t>, std::optional<uint64_t>,
                    bool>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  nb::class_<CheckedSpans>(module, "TokenSpans")
      .def(nb::init<const std::vector<std::tuple<nb::object, int64_t, int64_t>>&>())
      .def("cut", cut);
});

}  // namespace
}  // namespace feedmill
