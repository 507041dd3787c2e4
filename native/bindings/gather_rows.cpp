#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <optional>

#include "bindings/bindings.h"
#include "rows/gather.h"
#include "rows/memory.h"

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

  RowPlace place_of(int64_t row) const {
    if (indexes.empty()) return index.place_of(row);
    return indexes.at(row >> 32)->place_of(row & UINT32_MAX);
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

// Blocks; an array of their rows' numbers, or None for 0, 1, 2 and so on; a range of that array;
// and where those rows go in the batches: the first position, and the step between positions.
using RowSelection = std::tuple<const CheckedBlocks*, nb::handle, nb::handle, int64_t, int64_t>;

class Picks {
 public:
  Picks(const RowSelection& given, int64_t total)
      : blocks_(*std::get<0>(given)), first_(std::get<3>(given)), step_(std::get<4>(given)) {
    const nb::handle order = std::get<1>(given), range = std::get<2>(given);
    start_ = nb::cast<int64_t>(range.attr("start"));
    stride_ = nb::cast<int64_t>(range.attr("step"));
    count_ = nb::len(range);
    require(start_ >= 0 && stride_ > 0);
    require(first_ >= 0 && step_ > 0 && first_ + (count_ - 1) * step_ < total);
    if (order.is_none()) return;
    number_size_ = nb::cast<int>(order.attr("itemsize"));
    require(number_size_ == 4 || number_size_ == 8);
    require(start_ + (count_ - 1) * stride_ < int64_t(order_.emplace(order).size() / number_size_));
  }

  void locate(RowPlace* out) const {
    const auto by = [&](auto number) {
      for (int64_t i = 0; i < count_; ++i) {
        out[first_ + i * step_] = blocks_.place_of(number(start_ + i * stride_));
      }
    };
    if (!order_) return by([](int64_t at) { return at; });
    const uint8_t* numbers = order_->data();
    if (number_size_ == 4) return by([=](int64_t at) { return load<uint32_t>(numbers + 4 * at); });
    by([=](int64_t at) { return load<int64_t>(numbers + 8 * at); });
  }

 private:
  const CheckedBlocks& blocks_;
  int64_t first_, step_, start_, stride_, count_;
  std::optional<Buffer> order_;
  int number_size_ = 0;
};

nb::list gather_rows(const std::vector<RowSelection>& selections, std::vector<int64_t> counts) {
  require(!selections.empty());
  const CheckedBlocks& like = *std::get<0>(selections[0]);
  int64_t total = 0;
  for (const int64_t count : counts) require(count >= 0), total += count;
  std::deque<Picks> picks;
  for (const RowSelection& each : selections) {
    require(std::get<0>(each)->is_like(like));
    picks.emplace_back(each, total);
  }

  Gathering job{like.matrices, {}, std::move(counts), {}};
  std::vector<Memory> matrices;
  struct RaggedPart {
    const RowPlace* places;
    int64_t rows, size;
    uint8_t* out;
  };
  std::vector<RaggedPart> ragged;
  {
    const WithoutGil unlocked;
    job.places.resize(total);
    const RowPlace* places = job.places.data();
    for (const Picks& each : picks) each.locate(job.places.data());
    require(std::all_of(places, places + total, [](RowPlace place) { return place.block; }));
    for (const int64_t rows : job.counts) {
      for (const MatrixShape& shape : job.matrices) {
        matrices.push_back(batch_memory(rows * shape.columns * shape.size));
        job.outs.push_back(matrices.back().data.get());
      }
      for (size_t i = 0; i < like.ragged_count; ++i) {
        ragged.push_back({places, rows, ragged_size(places, rows, i), nullptr});
      }
      places += rows;
    }
    gather_records(job);
    if (ragged.empty()) job.places = std::vector<RowPlace>();  // Freed without the GIL.
  }

  nb::list batches;
  auto matrix = matrices.begin();
  auto part = ragged.begin();
  for (size_t batch = 0; batch < job.counts.size(); ++batch) {
    nb::list buffers;
    for (size_t i = 0; i < job.matrices.size(); ++i) buffers.append(std::move(*matrix++));
    for (size_t i = 0; i < like.ragged_count; ++i, ++part) {
      const nb::object buffer = allocate(part->size);
      buffers.append(buffer);
      part->out = Buffer(buffer, true).data();
    }
    batches.append(buffers);
  }
  if (!ragged.empty()) {
    const WithoutGil unlocked;
    for (size_t i = 0; i < ragged.size(); ++i) {
      gather_ragged(ragged[i].places, ragged[i].rows, i % like.ragged_count, ragged[i].out);
    }
  }
  return batches;
}

const Binding binding([](nb::module_& module) {
  nb::class_<CheckedBlocks>(module, "Rows")
      .def(nb::init<const std::vector<MatrixTuple>&, size_t, const std::vector<BlockRange>&>())
      .def(nb::init<const std::vector<nb::object>&>());
  module.def("gather_rows", gather_rows);
});

}  // namespace
}  // namespace feedmill
