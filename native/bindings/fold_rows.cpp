#include <deque>

#include "bindings/bindings.h"
#include "rows/fold.h"
#include "rows/gather.h"
#include "rows/unfold.h"

namespace feedmill::fold {
namespace {

// New Arrow buffers, which may be written without the GIL while this lives.
class NewBuffers {
 public:
  template <typename T = uint8_t>
  T* add(int64_t count, nb::object& owner) {
    owner = allocator_(count * sizeof(T));
    return held_.emplace_back(owner, true).template data<T>();
  }

 private:
  nb::object allocator_ = nb::module_::import_("pyarrow").attr("allocate_buffer");
  std::deque<Buffer> held_;
};

nb::tuple fold_rows(nb::handle batch) {
  const ArrowInput input(batch);
  const int64_t rows = input.view().length();
  const FoldLayout layout(input.view());
  NewBuffers outputs;
  nb::object offsets = nb::none(), data;
  int64_t* const starts = layout.has_tail ? outputs.add<int64_t>(rows + 1, offsets) : nullptr;
  const RowFolder folder = [&] {
    const WithoutGil unlocked;
    RowFolder made(input.view());
    if (starts) made.measure(starts);
    return made;
  }();
  uint8_t* const out = outputs.add(starts ? starts[rows] : rows * layout.head, data);
  {
    const WithoutGil unlocked;
    folder.fill(starts, out);
  }
  return nb::make_tuple(offsets, data, layout.head);
}

// Arrays of folded rows, numbered as if they were one.
class FoldedRows {
 public:
  FoldedRows(nb::handle like, nb::sequence arrays) : layout_(ArrowInput(like).view()) {
    const std::string format = layout_.has_tail ? "Z" : "w:" + std::to_string(layout_.head);
    for (const nb::handle array : arrays) {
      const ArrowView& view = inputs_.emplace_back(array).view();
      if (view.format() != format) view.refuse();
      RowBlock block{view.byte_data(), layout_.head, {}, {}};
      if (layout_.has_tail) {
        block.ragged = {{view.byte_data(), view.values<int64_t>()}};
        block.stride = view.length() ? view.values<int64_t>()[view.length()] : 0;
      } else {
        block.records += view.bitmap(1).offset * layout_.head;
      }
      index_.append(std::move(block), 0, view.length());
    }
    index_.finish();
  }

  nb::tuple take(nb::handle order) const {
    const Buffer places(order);
    const int64_t count = places.size() / sizeof(uint32_t);
    NewBuffers outputs;
    nb::object offsets = nb::none(), data, scratch;
    FoldedRow* const found = outputs.add<FoldedRow>(count, scratch);
    int64_t* const starts = layout_.has_tail ? outputs.add<int64_t>(count + 1, offsets) : nullptr;
    // This keeps the GIL: one segment's rows take less time than reacquiring it would.
    find(places.data<uint32_t>(), count, found);
    if (starts) {
      starts[0] = 0;
      for (int64_t i = 0; i < count; ++i) starts[i + 1] = starts[i] + found[i].size;
    }
    uint8_t* const out = outputs.add(starts ? starts[count] : count * layout_.head, data);
    {
      const WithoutGil unlocked;
      join({found, count}, out);
    }
    return nb::make_tuple(offsets, data, layout_.head);
  }

  nb::list unfolded(nb::handle order) const {
    const Buffer places(order);
    const int64_t count = places.size() / sizeof(uint32_t), words = (count + 63) / 64;
    NewBuffers outputs;
    nb::object scratch;
    FoldedRow* const found = outputs.add<FoldedRow>(count, scratch);
    std::vector<int64_t> items;
    {
      const WithoutGil unlocked;
      find(places.data<uint32_t>(), count, found);
      items = count_items(layout_, {found, count});
    }
    nb::list columns;
    std::vector<ColumnBuffers> targets;
    for (size_t c = 0; c < items.size(); ++c) {
      const FoldColumn& column = layout_.columns[c];
      nb::object validity, offsets = nb::none(), data;
      ColumnBuffers target{outputs.add<uint64_t>(words, validity), nullptr, nullptr, items[c]};
      int64_t size = column.shape == FoldColumn::boolean ? 8 * words : count * column.width;
      if (column.shape == FoldColumn::varying) {
        if (!column.has_long_offsets && items[c] > INT32_MAX) {
          throw std::overflow_error("a column outgrows its 32-bit offsets");
        }
        target.offsets = outputs.add((count + 1) * (column.has_long_offsets ? 8 : 4), offsets);
        size = items[c] * column.width;
      }
      target.data = outputs.add(size, data);
      targets.push_back(target);
      columns.append(nb::make_tuple(validity, offsets, data, items[c]));
    }
    const WithoutGil unlocked;
    unfold(layout_, {found, count}, targets);
    return columns;
  }

 private:
  void find(const uint32_t* order, int64_t count, FoldedRow* found) const {
    constexpr int64_t kRun = 256;
    int64_t rows[kRun];
    RowPlace places[kRun];
    for (int64_t first = 0; first < count; first += kRun) {
      const int64_t size = std::min(kRun, count - first);
      std::copy_n(order + first, size, rows);
      index_.locate(rows, size, places, 1);
      for (int64_t i = 0; i < size; ++i) {
        const auto [block, row] = places[i];
        if (layout_.has_tail) {
          const int64_t* const at = block->ragged[0].offsets + row;
          const bool has_slack = at[1] + kShort <= block->stride;
          found[first + i] = {block->records + at[0], uint64_t(at[1] - at[0]), has_slack};
        } else {
          found[first + i] = {block->records + row * block->stride, uint64_t(block->stride), false};
        }
      }
    }
  }

  FoldLayout layout_;
  std::deque<ArrowInput> inputs_;
  RowIndex index_;  // where rows have tails, a block's stride is where its last row ends
};

const Binding binding([](nb::module_& module) {
  module.def("fold_rows", fold_rows);
  nb::class_<FoldedRows>(module, "FoldedRows")
      .def(nb::init<nb::handle, nb::sequence>())
      .def("take", &FoldedRows::take)
      .def("unfolded", &FoldedRows::unfolded);
});

}  // namespace
}  // namespace feedmill::fold
