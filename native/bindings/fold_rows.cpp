#include <nanobind/stl/vector.h>

#include <deque>
#include <memory>
#include <optional>

#include "bindings/bindings.h"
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

// What an imported batch keeps alive.
struct BatchMemory {
  std::optional<UnfoldedBatch> batch;
  nb::object buffer;

  static void release(ArrowArray* array) {
    array->release = nullptr;
    // Arrow may drop a batch on any thread, and after Python has ended.
    if (!Py_IsInitialized()) return;
    const WithGil locked;
    delete static_cast<BatchMemory*>(array->private_data);
  }
};

class FoldedRows {
 public:
  FoldedRows(nb::handle like, nb::sequence runs)
      : index_(FoldLayout(ArrowInput(like).view()), held(runs)) {}
  FoldedRows(const FoldedRows&) = delete;

  int64_t size() const { return index_.rows(); }

  nb::object numbers() const {
    nb::object result = allocate(size() * sizeof(uint64_t));
    const Buffer out(result, true);
    {
      const WithoutGil unlocked;
      index_.write_numbers(out.data<uint64_t>());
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
      found = index_.find(places, given.size() / sizeof *places);
      size_t row = 0;
      for (const uint32_t count : counts) {
        if (row + count > found.size()) throw std::out_of_range("the order is too short");
        made.push_back(segment_of({found.data() + row, count}, first_number));
        total += sizes.emplace_back(count ? made.back().size(index_.layout()) : 0);
        row += count;
      }
    }
    nb::object content = allocate(total);
    const Buffer out(content, true);
    {
      const WithoutGil unlocked;
      for (size_t i = 0, row = 0, at = 0; i < made.size(); row += counts[i], at += sizes[i++]) {
        if (!counts[i]) continue;
        write_segment(index_.layout(), made[i], &found[row], places + row, out.data() + at);
      }
    }
    return nb::make_tuple(content, sizes);
  }

  nb::object unfolded(nb::handle order, nb::callable import) const {
    const Buffer places(order);
    const int64_t count = places.size() / sizeof(uint32_t);
    auto memory = std::make_unique<BatchMemory>();
    std::vector<FoldedRow> found;
    {
      const WithoutGil unlocked;
      found = index_.find(places.data<uint32_t>(), count);
      memory->batch.emplace(index_.layout(), RowList{found.data(), count});
    }
    memory->buffer = allocate(memory->batch->bytes());
    const Buffer out(memory->buffer, true);
    ArrowArray root;
    {
      const WithoutGil unlocked;
      root = memory->batch->fill(out.data());
    }
    root.private_data = memory.release();
    root.release = BatchMemory::release;
    try {
      return import(reinterpret_cast<uintptr_t>(&root));
    } catch (const nb::python_error&) {
      if (root.release) root.release(&root);
      throw;
    } catch (...) {
      sleep_if_thread_is_exiting(std::current_exception());
      throw;
    }
  }

 private:
  std::vector<Span> held(nb::sequence runs) {
    std::vector<Span> spans;
    for (const nb::handle run : runs) {
      const Buffer& buffer = runs_.emplace_back(run);
      spans.push_back({buffer.data(), buffer.size()});
    }
    return spans;
  }

  std::deque<Buffer> runs_;
  SegmentIndex index_;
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
