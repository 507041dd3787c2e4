#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>

#include "bindings/bindings.h"
#include "rows/gather.h"

namespace feedmill {
namespace {

using MatrixTuple = std::tuple<int64_t, int, bool>;  // a MatrixShape
// The records, each group's width in them, and each RaggedBuffer's bytes and offsets.
using BlockTuple =
    std::tuple<nb::object, std::vector<int>, std::vector<std::pair<nb::object, nb::object>>>;
using BlockRange = std::tuple<BlockTuple, int64_t, int64_t>;  // and its start and stop rows

void require(bool holds) {
  if (!holds) throw std::invalid_argument("the blocks, their shapes and the rows do not agree");
}

bool is_size(int bytes) { return bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8; }

// Keeps the blocks' memory alive. Every bound is checked here, so that the kernels need not.
struct CheckedBlocks {
  CheckedBlocks(const std::vector<MatrixTuple>& shapes, size_t ragged_buffers,
                const std::vector<BlockRange>& runs)
      : ragged_count(ragged_buffers) {
    for (const auto& [columns, size, by_rows] : shapes) {
      require(columns > 0 && is_size(size));
      matrices.push_back({columns, size, by_rows});
    }
    for (const auto& [block, start, stop] : runs) {
      require(0 <= start && start <= stop);
      index.append(open(block, start, stop), start, stop);
    }
    index.finish();
  }
  // Those of several windows as one, in which row r of window w is number w << 32 | r.
  explicit CheckedBlocks(const std::vector<nb::object>& given) : windows(given) {
    require(!given.empty());
    const auto& like = nb::cast<const CheckedBlocks&>(given[0]);
    matrices = like.matrices;
    ragged_count = like.ragged_count;
    for (const nb::object& each : given) {
      const auto& window = nb::cast<const CheckedBlocks&>(each);
      require(window.is_like(like));
      indexes.push_back(&window.index);
    }
  }
  CheckedBlocks(const CheckedBlocks&) = delete;

  bool is_like(const CheckedBlocks& other) const {
    return ragged_count == other.ragged_count && matrices.size() == other.matrices.size();
  }

  void locate(const int64_t* rows, int64_t count, RowPlace* out, int64_t step) const {
    if (indexes.empty()) return index.locate(rows, count, out, step);
    for (int64_t i = 0; i < count; ++i) {
      out[i * step] = indexes.at(rows[i] >> 32)->place_of(rows[i] & UINT32_MAX);
    }
  }

  RowBlock open(const BlockTuple& given, int64_t start, int64_t stop) {
    const auto& [records, widths, ragged] = given;
    require(widths.size() == matrices.size() && ragged.size() == ragged_count);
    const Buffer& memory = held.emplace_back(records);
    RowBlock block{memory.data(), 0, {}, {}};
    for (size_t i = 0; i < widths.size(); ++i) {
      require(is_size(widths[i]) && widths[i] <= matrices[i].size);
      block.segments.push_back({block.stride, widths[i]});
      block.stride += widths[i] * matrices[i].columns;
    }
    require(size_t(stop * block.stride) <= memory.size());
    for (const auto& buffers : ragged) {
      const Buffer& bytes = held.emplace_back(buffers.first);
      const Buffer& bounds = held.emplace_back(buffers.second);
      const int64_t* offsets = bounds.data<int64_t>();
      require(size_t(stop) < bounds.size() / sizeof(int64_t));
      require(offsets[start] >= 0 && size_t(offsets[stop]) <= bytes.size());
      require(std::is_sorted(offsets + start, offsets + stop + 1));
      block.ragged.push_back({bytes.data(), offsets});
    }
    return block;
  }

  std::vector<MatrixShape> matrices;
  size_t ragged_count;
  std::deque<Buffer> held;
  RowIndex index;
  std::vector<nb::object> windows;
  std::vector<const RowIndex*> indexes;
};

// Blocks, the int64 numbers of the rows to take from them, and where those go in the batch: the
// first position, and the step between positions.
using RowSelection = std::tuple<const CheckedBlocks*, nb::object, int64_t, int64_t>;

nb::list gather_rows(const std::vector<RowSelection>& picks, int64_t count) {
  require(!picks.empty() && count >= 0);
  const CheckedBlocks& like = *std::get<0>(picks[0]);
  std::deque<Buffer> numbers;
  for (const auto& [rows, chosen, first, step] : picks) {
    const int64_t size = numbers.emplace_back(chosen).size() / sizeof(int64_t);
    require(first >= 0 && step > 0 && first + (size - 1) * step < count);
    require(rows->is_like(like));
  }

  nb::list results;
  std::vector<uint8_t*> outs;
  const auto add_result = [&](int64_t size) {
    const nb::object buffer = allocate(size);
    results.append(buffer);
    outs.push_back(Buffer(buffer, true).data());
  };
  for (const MatrixShape& matrix : like.matrices) add_result(count * matrix.columns * matrix.size);

  std::vector<RowPlace> places(count);
  std::vector<int64_t> sizes;
  {
    const WithoutGil unlocked;
    for (size_t i = 0; i < picks.size(); ++i) {
      const auto& [rows, chosen, first, step] = picks[i];
      const int64_t size = numbers[i].size() / sizeof(int64_t);
      rows->locate(numbers[i].data<int64_t>(), size, places.data() + first, step);
    }
    require(std::all_of(places.begin(), places.end(), [](RowPlace place) { return place.block; }));
    gather_records(places, like.matrices, outs.data());
    for (size_t i = 0; i < like.ragged_count; ++i) sizes.push_back(ragged_size(places, i));
  }
  if (sizes.empty()) return results;

  outs.clear();
  for (const int64_t size : sizes) add_result(size);
  {
    const WithoutGil unlocked;
    for (size_t i = 0; i < sizes.size(); ++i) gather_ragged(places, i, outs[i]);
  }
  return results;
}

const Binding binding([](nb::module_& module) {
  nb::class_<CheckedBlocks>(module, "Rows")
      .def(nb::init<const std::vector<MatrixTuple>&, size_t, const std::vector<BlockRange>&>())
      .def(nb::init<const std::vector<nb::object>&>());
  module.def("gather_rows", gather_rows);
});

}  // namespace
}  // namespace feedmill
