#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <deque>
#include <optional>
#include <utility>

#include "bindings/bindings.h"
#include "bindings/exported_batch.h"
#include "parquet/column.h"
#include "parquet/footer.h"
#include "parquet/sizes.h"
#include "parquet/thrift_reader.h"
#include "rows/memory.h"
#include "rows/parquet_records.h"

namespace feedmill {
namespace {

// ColumnShape's first five fields.
using ShapeTuple = std::tuple<int, int, bool, bool, bool>;
// A file descriptor or the bytes; start, stop, levels; a Codec's number, or a function that
// decompresses; may_hide_compression.
using ChunkTuple = std::tuple<nb::object, int64_t, int64_t, int64_t, nb::object, bool>;

constexpr size_t kLeastFromArrow = 64 << 10;

// Large blocks come from Arrow's allocator, as malloc would map fresh pages for every row group.
std::shared_ptr<uint8_t[]> scratch(size_t size) {
  if (size < kLeastFromArrow) return std::shared_ptr<uint8_t[]>(new uint8_t[size]);
  const WithGil locked;
  const auto* block = new Buffer(allocate(size), true);
  return {block->data(), [block](uint8_t*) {
            const WithGil locked;
            delete block;
          }};
}

// Cuts scratch blocks from a few large ones. Those come in few sizes, so that they are reused, and
// need no GIL, where each of Arrow's takes it twice.
class ScratchSlabs {
 public:
  void expect_bytes(size_t stored) { slab_size_ = std::min(slab_size_ + 2 * stored, kMostSize); }

  std::shared_ptr<uint8_t[]> take(size_t size) {
    if (size < kLeastFromArrow || size > slab_size_ / 4) return scratch(size);
    size = (size + 63) / 64 * 64;
    if (size > left_) slab_ = batch_memory(left_ = (slab_size_ + kStep - 1) / kStep * kStep);
    return {slab_.data, slab_.data.get() + (left_ -= size)};
  }

 private:
  static constexpr size_t kMostSize = 6 << 20, kStep = 1 << 20;
  Memory slab_;
  size_t slab_size_ = 0, left_ = 0;
};

nb::object call_on(nb::handle function, Span bytes, size_t number) {
  char* data = const_cast<char*>(reinterpret_cast<const char*>(bytes.data));
  return function(nb::steal(PyMemoryView_FromMemory(data, bytes.size, PyBUF_READ)), number);
}

// Holds the Python objects that a ColumnChunk points to.
class OpenChunk {
 public:
  OpenChunk(const OpenChunk&) = delete;
  OpenChunk(const ChunkTuple& from, nb::object crc32) {
    const auto& [source, start, stop, levels, codec, may_hide_compression] = from;
    if (start < 0 || stop < start || levels < 0) throw nb::value_error("a chunk is no range");
    chunk = {-1, nullptr, start, stop, Codec::other, {}, {}, scratch, may_hide_compression};
    if (!nb::try_cast(source, chunk.file)) {
      chunk.memory = bytes_.emplace(source).data();
      chunk.stop = std::min<int64_t>(stop, bytes_->size());
    }
    if (int number; nb::try_cast(codec, number)) chunk.codec = Codec(number);
    decompress_ = codec;
    crc32_ = crc32;
    chunk.decompress = [this](Span stored, size_t size) {
      const WithGil locked;
      page_ = call_on(decompress_, stored, size);
      expect(!page_.is_none());
      const Buffer page(page_);
      return Span{page.data(), page.size()};
    };
    chunk.crc32 = [this](Span stored) {
      const WithGil locked;
      return nb::cast<uint32_t>(call_on(crc32_, stored, 0));
    };
  }

  ColumnChunk chunk;

 private:
  std::optional<Buffer> bytes_;
  nb::object decompress_, crc32_, page_;
};

class ParquetDecoder {
 public:
  ParquetDecoder(const ParquetDecoder&) = delete;
  ParquetDecoder(int64_t rows, const std::vector<ShapeTuple>& shapes,
                 const std::vector<ChunkTuple>& chunks, nb::object crc32, int64_t most_growth)
      : rows_left_(rows) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      const auto [stored_size, size, has_null_values, is_list, has_null_lists] = shapes[i];
      const int64_t levels = std::get<3>(chunks.at(i));
      ColumnChunk& chunk = chunks_.emplace_back(chunks[i], crc32).chunk;
      slabs_.expect_bytes(std::max<int64_t>(0, chunk.stop - chunk.start));
      chunk.allocate = [this](size_t bytes) { return slabs_.take(bytes); };
      ParquetColumn& column = columns_.emplace_back(
          chunk,
          ColumnShape{stored_size, size, has_null_values, is_list, has_null_lists, rows, levels});
      const double each = is_list ? std::clamp(double(levels) / rows, 0., most_items_guessed) : 1;
      estimates_.push_back({&column.values.data, each * (size ? size : 16), size && !is_list});
      if (!size) estimates_.push_back({&column.values.offsets, each * 4, !is_list});
      if (is_list) estimates_.push_back({&column.list_offsets, 4, true});
    }
    for (size_t i = 0; i < estimates_.size(); ++i) {
      estimates_[i].buffer->grow = [this, i, most_growth](GrowingBuffer& buffer, int64_t least) {
        const int64_t capacity = least + least / 4;
        expect((growth_ += capacity - buffer.capacity) <= most_growth);
        const WithGil locked;
        const nb::object larger = allocate(buffer.capacity = capacity);
        uint8_t* data = Buffer(larger, true).data();
        {
          const WithoutGil unlocked;
          std::memcpy(data, buffer.data, buffer.size);
        }
        buffer.data = data;
        batch_->memory[i] = larger;
      };
    }
  }

  // Decodes the next rows, and returns what `import` makes of their ArrowArray's address. Returns
  // None if the caller must fall back to Arrow's reader.
  nb::object read(int64_t rows, nb::callable import) {
    allocate_buffers(rows);
    std::vector<ArrowArray*> arrays;
    try {
      const WithoutGil unlocked;
      for (ParquetColumn& column : columns_) arrays.push_back(decode(column, rows));
      for (SizeEstimate& estimate : estimates_) {
        if (!estimate.is_exact) estimate.row_bytes = 1.1 * estimate.buffer->size / rows;
      }
      // Freeing them takes a while, which the destructor would spend with the GIL.
      if ((rows_left_ -= rows) == 0) estimates_.clear(), columns_.clear();
    } catch (const NeedsFallback&) {
      return nb::none();
    }
    return ExportedBatch::imported(std::move(batch_), rows, std::move(arrays), import);
  }

  // In place of `read`, as ParquetRecords::pack. Gives each block's records, widths and rows.
  nb::list pack(int64_t skip, int64_t rows, const std::string& kinds,
                std::vector<WantedGroup> wanted, std::vector<WantedGroup> declared) {
    std::vector<ParquetRecords::Block> blocks;
    {
      const WithoutGil unlocked;
      ParquetRecords records(columns_, kinds, std::move(wanted), std::move(declared));
      blocks = records.pack(skip, rows);
      // Their many buffers are freed here, without the GIL.
      if ((rows_packed_ += skip + rows) == columns_.at(0).shape.rows) {
        estimates_.clear();
        columns_.clear();
      }
    }
    nb::list made;
    for (auto& [records, widths, count] : blocks) {
      made.append(nb::make_tuple(std::move(records), widths, count));
    }
    return made;
  }

 private:
  static constexpr double most_items_guessed = 1 << 16;  // for a list, from an unchecked footer

  struct SizeEstimate {
    GrowingBuffer* buffer;
    double row_bytes;
    bool is_exact;
  };

  // One allocation serves the buffers. A large share that may outgrow the estimate from the last
  // batch has its own, which is then freed: a Loader may hold the batch for a whole window.
  void allocate_buffers(int64_t rows) {
    int64_t total = growth_ = 0;
    for (const SizeEstimate& estimate : estimates_) {
      total += estimate.buffer->capacity = (int64_t(estimate.row_bytes * rows) / 64 + 2) * 64;
    }
    const int64_t large = std::max<int64_t>(256 << 10, total / 16);
    const auto is_apart = [&](const SizeEstimate& each) {
      return !each.is_exact && each.buffer->capacity >= large;
    };
    for (const SizeEstimate& estimate : estimates_) {
      if (is_apart(estimate)) total -= estimate.buffer->capacity;
    }
    batch_ = std::make_unique<ExportedBatch>();
    batch_->memory.resize(estimates_.size());
    uint8_t* data = Buffer(batch_->memory.emplace_back(allocate(total)), true).data();
    for (size_t i = 0; i < estimates_.size(); ++i) {
      GrowingBuffer& buffer = *estimates_[i].buffer;
      buffer.size = 0;
      if (is_apart(estimates_[i])) {
        buffer.data = Buffer(batch_->memory[i] = allocate(buffer.capacity), true).data();
      } else {
        buffer.data = std::exchange(data, data + buffer.capacity);
      }
    }
  }

  ArrowArray* decode(ParquetColumn& column, int64_t rows) {
    column.read(rows);
    const void *data = column.values.data.data, *offsets = column.values.offsets.data;
    const ValidityBuilder &own = column.value_validity, &lists = column.list_validity;
    ArrowArray* values = column.shape.size
                             ? batch_->add(own.size, own.nulls, {bits_of(own), data})
                             : batch_->add(own.size, own.nulls, {bits_of(own), offsets, data});
    if (!column.shape.is_list) return values;
    return batch_->add(lists.size, lists.nulls, {bits_of(lists), column.list_offsets.data},
                       {values});
  }

  const void* bits_of(const ValidityBuilder& validity) {
    const size_t size = (validity.size + 7) / 8;
    return validity.nulls ? std::memcpy(batch_->small_buffer(size), validity.bits(), size)
                          : nullptr;
  }

  ScratchSlabs slabs_;
  int64_t rows_packed_ = 0;
  std::deque<OpenChunk> chunks_;
  std::deque<ParquetColumn> columns_;
  std::vector<SizeEstimate> estimates_;
  std::unique_ptr<ExportedBatch> batch_;
  int64_t rows_left_;
  int64_t growth_ = 0;  // bytes by which this batch's buffers have outgrown their estimates
};

nb::object parquet_chunks(nb::handle footer, size_t columns) {
  const Buffer bytes(footer);
  try {
    const std::vector<ChunkPlace> places = chunk_places({bytes.data(), bytes.size()}, columns);
    return nb::bytes(places.data(), places.size() * sizeof(ChunkPlace));
  } catch (const ThriftReader::Malformed&) {
    return nb::none();
  }
}

nb::bytes parquet_sizes(const ChunkTuple& chunk, int size, uint32_t most_repetition,
                        uint32_t most_definition, int64_t step, nb::object crc32) {
  const OpenChunk open(chunk, crc32);
  std::vector<SizeMark> marks;
  {
    const WithoutGil unlocked;
    marks =
        mark_sizes(open.chunk, {size, most_repetition, most_definition, std::get<3>(chunk)}, step);
  }
  return nb::bytes(marks.data(), marks.size() * sizeof(SizeMark));
}

const Binding binding([](nb::module_& module) {
  module.def("parquet_chunks", parquet_chunks);
  module.def("parquet_sizes", parquet_sizes);
  nb::class_<ParquetDecoder>(module, "ParquetDecoder")
      .def(nb::init<int64_t, const std::vector<ShapeTuple>&, const std::vector<ChunkTuple>&,
                    nb::object, int64_t>())
      .def("read", &ParquetDecoder::read)
      .def("pack", &ParquetDecoder::pack);
});

}  // namespace
}  // namespace feedmill
