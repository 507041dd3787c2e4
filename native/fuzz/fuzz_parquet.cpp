// Decodes any bytes as a Parquet footer, as snappy, and as a column chunk, whose arrays must be
// well formed, and whose size marks must be in order. The first byte picks the column's shape, and
// the next two its rows and levels.

#include <algorithm>

#include "base/cpu.h"
#include "fuzz/require.h"
#include "parquet/column.h"
#include "parquet/footer.h"
#include "parquet/sizes.h"
#include "parquet/snappy.h"
#include "parquet/thrift_reader.h"

namespace feedmill {
namespace {

std::shared_ptr<uint8_t[]> allocate(size_t size) {
  return std::shared_ptr<uint8_t[]>(new uint8_t[size]);
}

// Of just the size that is asked for, so that any write past it shows.
void empty(GrowingBuffer& buffer, std::shared_ptr<uint8_t[]>& memory) {
  buffer = {(memory = allocate(0)).get(), 0, 0, [&memory](GrowingBuffer& self, int64_t size) {
              const auto larger = allocate(self.capacity = size);
              std::copy_n(self.data, self.size, larger.get());
              self.data = (memory = larger).get();
            }};
}

void check_offsets(const GrowingBuffer& buffer, int64_t count, int64_t end) {
  const auto* offsets = reinterpret_cast<const int32_t*>(buffer.data);
  require(buffer.size == 4 * (count + 1), "each slot has an offset");
  require(!offsets[0] && offsets[count] == end, "offsets span what they index");
  require(std::is_sorted(offsets, offsets + count + 1), "offsets rise");
}

void check_nulls(const ValidityBuilder& validity) {
  int64_t nulls = 0;
  for (int64_t i = 0; validity.nulls && i < validity.size; ++i) {
    nulls += !(validity.bits()[i / 8] >> i % 8 & 1);
  }
  require(nulls == validity.nulls, "nulls are counted");
}

constexpr int sizes[][2] = {{0, 0}, {4, 4}, {8, 8}, {8, 2}};

ColumnChunk chunk_of(Span bytes, uint8_t choice) {
  const Codec codec = choice & 32 ? Codec::snappy : Codec::none;
  ColumnChunk chunk{-1,      bytes.data, 0, int64_t(bytes.size), codec, {}, [](Span) { return 0; },
                    allocate};
  chunk.may_hide_compression = (choice & 3) == 3;
  return chunk;
}

// `deeper` stands for the structs and lists around the column. Gives the bytes that were marked.
int64_t survey(Span bytes, uint8_t choice, int64_t levels, uint32_t deeper) {
  const uint32_t lists = bool(choice & 8), nulls = bool(choice & 4) + (lists && choice & 16);
  const LeafShape shape{sizes[choice & 3][0], lists + deeper / 2, lists + nulls + deeper, levels};
  int64_t row = -2, total = 0;
  for (const SizeMark mark : mark_sizes(chunk_of(bytes, choice), shape, 1)) {
    require(row < mark.row && mark.row < levels && mark.bytes > 0, "marks rise");
    row = mark.row;
    total += mark.bytes;
  }
  return total;
}

// Gives the bytes of its values.
int64_t as_chunk(Span bytes, uint8_t choice, int64_t rows, int64_t levels) {
  const auto [stored_size, size] = sizes[choice & 3];
  const bool is_list = choice & 8;
  limit_instructions(choice & 64 ? Instructions::portable : Instructions::avx512);
  ParquetColumn column(chunk_of(bytes, choice), {stored_size, size, bool(choice & 4), is_list,
                                                 is_list && choice & 16, rows, levels});
  std::shared_ptr<uint8_t[]> memory[3];
  int64_t total = 0;
  for (int64_t count; (count = std::min<int64_t>(rows, choice & 128 ? 13 : 255)); rows -= count) {
    empty(column.values.data, memory[0]);
    empty(column.values.offsets, memory[1]);
    empty(column.list_offsets, memory[2]);
    column.read(count);
    const int64_t slots = column.value_validity.size;
    require((is_list ? column.list_validity.size : slots) == count, "every row is there");
    if (is_list) check_offsets(column.list_offsets, count, slots);
    if (!size) check_offsets(column.values.offsets, slots, column.values.data.size);
    require(!size || column.values.data.size == slots * size, "each slot has a value");
    check_nulls(column.value_validity);
    check_nulls(column.list_validity);
    total += column.values.data.size;
  }
  return total;
}

}  // namespace
}  // namespace feedmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedmill;
  if (size < 5) return 0;
  const Span rest{data + 3, size - 3};
  const size_t decompressed = (data[3] & 0x7F) | (data[4] & 0x7F) << 7;
  snappy_decompress(rest, allocate(decompressed).get(), decompressed);
  try {
    chunk_places(rest, 1);
  } catch (const ThriftReader::Malformed&) {
  }
  survey(rest, data[0], data[2], data[1] % 8);
  const int64_t marked = survey(rest, data[0], data[2], 0);
  try {
    require(as_chunk(rest, data[0], data[1], data[2]) <= marked, "the survey misses no bytes");
  } catch (const NeedsFallback&) {
  }
  return 0;
}
