#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <deque>
#include <optional>

#include "bindings/bindings.h"
#include "parquet/column.h"
#include "parquet/footer.h"
#include "parquet/sizes.h"
#include "parquet/thrift_reader.h"

namespace feedmill {
namespace {

// ColumnShape's first five fields.
using Shape = std::tuple<int, int, bool, bool, bool>;
// A descriptor or the bytes; start, stop, levels; a Codec's number, or a function that expands;
// may_hide_compression.
using Chunk = std::tuple<nb::object, int64_t, int64_t, int64_t, nb::object, bool>;

// One batch in Arrow's C data interface, which spares a Python object for each column and buffer.
struct Exported {
  struct Node {
    ArrowArray array{};
    std::array<const void*, 3> buffers{};
    std::vector<ArrowArray*> children;
    std::vector<uint8_t> validity;
  };

  ArrowArray* add(const Validity& validity, std::initializer_list<const void*> buffers,
                  std::vector<ArrowArray*> children = {}) {
    Node& node = nodes.emplace_back();
    if (validity.nulls) {
      node.validity.assign(validity.bits(), validity.bits() + (validity.size + 7) / 8);
      node.buffers[0] = node.validity.data();
    }
    std::copy(buffers.begin(), buffers.end(), node.buffers.begin() + 1);
    node.children = std::move(children);
    node.array.length = validity.size;
    node.array.null_count = validity.nulls;
    node.array.n_buffers = 1 + buffers.size();
    node.array.buffers = node.buffers.data();
    node.array.n_children = node.children.size();
    node.array.children = node.children.data();
    node.array.release = [](ArrowArray* array) { array->release = nullptr; };
    return &node.array;
  }

  static void release(ArrowArray* root) {
    root->release = nullptr;
    if (!Py_IsInitialized()) return;
    const WithGil locked;
    delete static_cast<Exported*>(root->private_data);
  }

  std::deque<Node> nodes;
  std::vector<nb::object> memory;
};

// Large blocks are Arrow's, as malloc would map fresh pages for every row group.
std::shared_ptr<uint8_t[]> scratch(size_t size) {
  if (size < (64 << 10)) return std::shared_ptr<uint8_t[]>(new uint8_t[size]);
  const WithGil locked;
  const auto* block = new Buffer(allocate(size), true);
  return {block->data(), [block](uint8_t*) {
            const WithGil locked;
            delete block;
          }};
}

nb::object call_on(nb::handle function, Span bytes, size_t number) {
  char* data = const_cast<char*>(reinterpret_cast<const char*>(bytes.data));
  return function(nb::steal(PyMemoryView_FromMemory(data, bytes.size, PyBUF_READ)), number);
}

// Holds the Python objects that a ColumnChunk points to.
class OpenChunk {
 public:
  OpenChunk(const OpenChunk&) = delete;
  OpenChunk(const Chunk& from, nb::object crc32) {
    const auto& [source, start, stop, levels, codec, may_hide_compression] = from;
    if (start < 0 || stop < start || levels < 0) throw nb::value_error("a chunk is no range");
    chunk = {-1, nullptr, start, stop, Codec::other, {}, {}, scratch, may_hide_compression};
    if (!nb::try_cast(source, chunk.file)) {
      chunk.memory = bytes_.emplace(source).data();
      chunk.stop = std::min<int64_t>(stop, bytes_->size());
    }
    if (int number; nb::try_cast(codec, number)) chunk.codec = Codec(number);
    expand_ = codec;
    crc32_ = crc32;
    chunk.expand = [this](Span stored, size_t size) {
      const WithGil locked;
      page_ = call_on(expand_, stored, size);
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
  nb::object expand_, crc32_, page_;
};

class ParquetDecoder {
 public:
  ParquetDecoder(const ParquetDecoder&) = delete;
  ParquetDecoder(int64_t rows, const std::vector<Shape>& shapes, const std::vector<Chunk>& chunks,
                 nb::object crc32, int64_t most_growth) {
    for (size_t i = 0; i < shapes.size(); ++i) {
      const auto [stored_size, size, has_null_values, is_list, has_null_lists] = shapes[i];
      const int64_t levels = std::get<3>(chunks.at(i));
      ParquetColumn& column = columns_.emplace_back(
          chunks_.emplace_back(chunks[i], crc32).chunk,
          ColumnShape{stored_size, size, has_null_values, is_list, has_null_lists, rows, levels});
      const double each = is_list ? std::clamp(double(levels) / rows, 0., first_guess) : 1;
      outputs_.push_back({&column.values.data, each * (size ? size : 16), size && !is_list});
      if (!size) outputs_.push_back({&column.values.offsets, each * 4, !is_list});
      if (is_list) outputs_.push_back({&column.list_offsets, 4, true});
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      outputs_[i].buffer->grow = [this, i, most_growth](Growing& buffer, int64_t least) {
        const int64_t capacity = least + least / 2;
        expect((growth_ += capacity - buffer.capacity) <= most_growth);
        const WithGil locked;
        const nb::object larger = allocate(buffer.capacity = capacity);
        uint8_t* data = Buffer(larger, true).data();
        std::memcpy(data, buffer.data, buffer.size);
        buffer.data = data;
        batch_->memory[i] = larger;
      };
    }
  }

  // Hands the next rows' address to `import`, and gives what that gives, or None if it gave up.
  nb::object read(int64_t rows, nb::callable import) {
    provide(rows);
    ArrowArray root;
    try {
      const WithoutGil unlocked;
      std::vector<ArrowArray*> arrays;
      for (ParquetColumn& column : columns_) arrays.push_back(decode(column, rows));
      Validity every;
      every.size = rows;
      root = *batch_->add(every, {}, std::move(arrays));
    } catch (const Unusual&) {
      return nb::none();
    }
    for (Output& output : outputs_) {
      if (!output.is_exact) output.row_bytes = 1.1 * output.buffer->size / rows;
    }
    root.private_data = batch_.release();
    root.release = Exported::release;
    return import(reinterpret_cast<uintptr_t>(&root));
  }

 private:
  static constexpr double first_guess = 1024;  // of the most items in a list

  struct Output {
    Growing* buffer;
    double row_bytes;
    bool is_exact;
  };

  // One allocation serves every buffer, unless a buffer outgrows what the last batch foretold.
  void provide(int64_t rows) {
    int64_t total = growth_ = 0;
    for (const Output& output : outputs_) {
      total += output.buffer->capacity = (int64_t(output.row_bytes * rows) / 64 + 2) * 64;
    }
    batch_ = std::make_unique<Exported>();
    batch_->memory.resize(outputs_.size());
    uint8_t* data = Buffer(batch_->memory.emplace_back(allocate(total)), true).data();
    for (const Output& output : outputs_) {
      output.buffer->data = data;
      output.buffer->size = 0;
      data += output.buffer->capacity;
    }
  }

  ArrowArray* decode(ParquetColumn& column, int64_t rows) {
    column.read(rows);
    const void *data = column.values.data.data, *offsets = column.values.offsets.data;
    ArrowArray* values = column.shape.size ? batch_->add(column.value_validity, {data})
                                           : batch_->add(column.value_validity, {offsets, data});
    if (!column.shape.is_list) return values;
    return batch_->add(column.list_validity, {column.list_offsets.data}, {values});
  }

  std::deque<OpenChunk> chunks_;
  std::deque<ParquetColumn> columns_;
  std::vector<Output> outputs_;
  std::unique_ptr<Exported> batch_;
  int64_t growth_ = 0;  // of this batch's buffers, past what was foretold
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

nb::bytes parquet_sizes(const Chunk& chunk, int size, uint32_t most_repetition,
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
      .def(nb::init<int64_t, const std::vector<Shape>&, const std::vector<Chunk>&, nb::object,
                    int64_t>())
      .def("read", &ParquetDecoder::read);
});

}  // namespace
}  // namespace feedmill
