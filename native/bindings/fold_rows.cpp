#include <nanobind/stl/vector.h>

#include <deque>
#include <memory>
#include <optional>

#include "bindings/exported_batch.h"
#include "rows/fold.h"
#include "rows/fold_segment.h"
#include "rows/unfolded_batch.h"

namespace feedmill::fold {
namespace {

nb::object fold_rows(nb::handle batch) {
  const ArrowInput input(batch);
  const uint64_t rows = input.view().length();
  std::optional<RowFolder> folder;
  std::vector<int64_t> starts;
  {
    const WithoutGil unlocked;
    if (folder.emplace(input.view()).layout().has_tail) {
      starts.resize(rows + 1);
      folder->measure(starts.data());
    }
  }
  const FoldLayout& layout = folder->layout();
  const Segment segment{rows, layout.has_tail ? starts[rows] : rows * layout.head,
                        Segment::kUnnumbered};
  nb::object result = allocate(segment.size(layout));
  const Buffer out(result, true);
  {
    const WithoutGil unlocked;
    std::copy(starts.begin(), starts.end(), segment.begin(layout, out.data()));
    folder->fill(layout.has_tail ? starts.data() : nullptr, out.data() + segment.rows_at(layout));
  }
  return result;
}

int64_t nulls_in(const void* validity, int64_t length) {
  return length - Bitmap{static_cast<const uint8_t*>(validity)}.count(length);
}

// The array of the column `next`, which it moves past that and its parts.
ArrowArray* add_column(const UnfoldedBatch& from, size_t& next, ExportedBatch& to) {
  const size_t own = next++;
  const FoldColumn& kind = from.layout().columns[own];
  const ColumnBuffers& column = from.column(own);
  const int64_t rows = from.rows(), nulls = nulls_in(column.validity, rows);
  const void* const validity = nulls ? column.validity : nullptr;
  if (kind.role == FoldColumn::flat) {
    if (kind.shape != FoldColumn::varying) return to.add(rows, nulls, {validity, column.data});
    return to.add(rows, nulls, {validity, column.offsets, column.data});
  }
  if (kind.role == FoldColumn::structure) {
    std::vector<ArrowArray*> fields(kind.fields);
    for (ArrowArray*& field : fields) field = add_column(from, next, to);
    return to.add(rows, nulls, {validity}, std::move(fields));
  }
  uint8_t* has_item = nullptr;
  if (from.column(next++).items) {
    from.mark_valid_items(own, has_item = to.small_buffer((column.items + 7) / 8));
  }
  ArrowArray* const items =
      to.add(column.items, nulls_in(has_item, column.items), {has_item, column.data});
  if (kind.role == FoldColumn::fixed_list) return to.add(rows, nulls, {validity}, {items});
  return to.add(rows, nulls, {validity, column.offsets}, {items});
}

class FoldedRows {
 public:
  FoldedRows(nb::handle like, nb::sequence runs) {
    FoldLayout layout(ArrowInput(like).view());
    std::vector<Span> spans;
    for (const nb::handle run : runs) {
      const Buffer& buffer = runs_.emplace_back(run);
      spans.push_back({buffer.data(), buffer.size()});
    }
    const WithoutGil unlocked;
    index_.emplace(std::move(layout), spans);
  }
  FoldedRows(const FoldedRows&) = delete;

  int64_t size() const { return index_->rows(); }

  nb::object numbers() const {
    nb::object result = allocate(size() * sizeof(uint64_t));
    const Buffer out(result, true);
    {
      const WithoutGil unlocked;
      index_->write_numbers(out.data<uint64_t>());
    }
    return result;
  }

  nb::tuple segments(nb::handle order, const std::vector<uint32_t>& counts,
                     uint64_t first_number) const {
    const Buffer given(order);
    const uint32_t* const places = given.data<uint32_t>();
    std::vector<FoldedRow> found;
    std::vector<Segment> made;
    std::vector<int64_t> sizes;
    int64_t total = 0;
    {
      const WithoutGil unlocked;
      found = index_->find(places, given.size() / sizeof *places);
      size_t row = 0;
      for (const uint32_t count : counts) {
        if (row + count > found.size()) throw std::out_of_range("the order is too short");
        made.push_back(segment_of({found.data() + row, count}, first_number));
        total += sizes.emplace_back(count ? made.back().size(index_->layout()) : 0);
        row += count;
      }
    }
    nb::object content = allocate(total);
    const Buffer out(content, true);
    {
      const WithoutGil unlocked;
      for (size_t i = 0, row = 0, at = 0; i < made.size(); row += counts[i], at += sizes[i++]) {
        if (!counts[i]) continue;
        write_segment(index_->layout(), made[i], &found[row], places + row, out.data() + at);
      }
    }
    return nb::make_tuple(content, sizes);
  }

  nb::object unfolded(nb::handle order, nb::callable import) const {
    const Buffer places(order);
    const int64_t count = places.size() / sizeof(uint32_t);
    std::vector<FoldedRow> found;
    std::optional<UnfoldedBatch> unfolded;
    {
      const WithoutGil unlocked;
      found = index_->find(places.data<uint32_t>(), count);
      unfolded.emplace(index_->layout(), RowList{found.data(), count});
    }
    auto batch = std::make_unique<ExportedBatch>();
    const Buffer out(batch->memory.emplace_back(allocate(unfolded->bytes())), true);
    std::vector<ArrowArray*> columns(index_->layout().fields);
    {
      const WithoutGil unlocked;
      unfolded->fill(out.data());
      size_t next = 0;
      for (ArrowArray*& column : columns) column = add_column(*unfolded, next, *batch);
    }
    return ExportedBatch::imported(std::move(batch), count, std::move(columns), import);
  }

 private:
  std::deque<Buffer> runs_;
  std::optional<SegmentIndex> index_;
};

const Binding binding([](nb::module_& module) {
  module.def("fold_rows", fold_rows);
  nb::class_<FoldedRows>(module, "FoldedRows")
      .def(nb::init<nb::handle, nb::sequence>())
      .def("numbers", &FoldedRows::numbers)
      .def("segments", &FoldedRows::segments)
      .def("unfolded", &FoldedRows::unfolded);
});

}  // namespace
}  // namespace feedmill::fold
