#include "rows/gather.h"

#include <algorithm>
#include <cstring>

#include "base/bytes.h"
#include "base/cpu.h"
#include "rows/packer.h"
#include "rows/squares.h"

namespace feedmill {
namespace {

constexpr int64_t rows_ahead = 32;
constexpr int64_t tile_rows = 32, line_bytes = 64;
// Less may still be in a cache when it is used.
constexpr int64_t least_bytes_streamed = 4 << 20;
constexpr int64_t most_bytes_prefetched = 512;  // The CPU follows a longer run by itself.

// The first level can wait for only a few lines at a time.
constexpr int to_second_level = 2;

inline void prefetch(const uint8_t* bytes, int64_t size) {
  size = std::min(size, most_bytes_prefetched);
  for (int64_t at = 0; at < size; at += 64) __builtin_prefetch(bytes + at, 0, to_second_level);
  if (size) __builtin_prefetch(bytes + size - 1, 0, to_second_level);
}

inline const uint8_t* record(const RowPlace& place) {
  return place.block->records + place.row * place.block->stride;
}

template <typename Narrow, int count, typename Full>
inline void widen_run(const uint8_t* __restrict in, Full* __restrict out, int64_t first) {
  // Not unrolled, so that it becomes one vector instruction and not `count` scalar ones.
#pragma GCC unroll 1
  for (int64_t c = first; c < first + count; ++c) {
    Narrow value;
    std::memcpy(&value, in + c * sizeof(Narrow), sizeof(Narrow));
    out[c] = value;
  }
}

template <typename Narrow, typename Full>
inline void widen(const uint8_t* in, Full* out, int64_t count) {
  constexpr int run = 16;
  if (count < run) {
    for (int64_t c = 0; c < count; ++c) widen_run<Narrow, 1>(in, out, c);
    return;
  }
  for (int64_t c = 0; c + run < count; c += run) widen_run<Narrow, run>(in, out, c);
  widen_run<Narrow, run>(in, out, count - run);
}

// Past the caches where it can: a plain store would first read each line from memory.
inline void write_out(uint8_t* out, const uint8_t* from, int64_t size, bool is_streamed) {
#if defined(FEEDMILL_X86)
  if (is_streamed && (uintptr_t(out) | size) % line_bytes == 0) {
    for (int64_t at = 0; at < size; at += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(out + at), load<__m128i>(from + at));
    }
    return;
  }
#endif
  std::memcpy(out, from, size);
}

// Some rows of a batch, which go through the first-level cache together.
struct Tile {
  const RowPlace* places;
  int64_t rows;
  int64_t fetch_ahead;  // for each of this many rows, a later one is asked for

  // One group's values, row after row.
  template <typename Full>
  void unpack(size_t group, int64_t columns, Full* out) const {
    for (int64_t i = 0; i < rows; ++i) {
      if (group == 0 && i < fetch_ahead) {
        prefetch(record(places[i + rows_ahead]), places[i + rows_ahead].block->stride);
      }
      const RowBlock::Segment segment = places[i].block->segments[group];
      visit_size(segment.width, [&](auto narrow) {
        if constexpr (sizeof(narrow) <= sizeof(Full)) {
          widen<decltype(narrow)>(record(places[i]) + segment.offset, out + i * columns, columns);
        }
      });
    }
  }
};

// Widens `count` values. It reads up to a whole number of `tile_rows` of them.
template <typename Narrow, typename Full>
inline void write_run(const uint8_t* in, int64_t count, Full* out, bool is_streamed) {
  alignas(line_bytes) Full full[tile_rows];
  for (int64_t first = 0; first < count; first += tile_rows) {
    widen_run<Narrow, tile_rows>(in + first * sizeof(Narrow), full, 0);
    write_out(reinterpret_cast<uint8_t*>(out + first), reinterpret_cast<uint8_t*>(full),
              std::min(tile_rows, count - first) * sizeof(Full), is_streamed);
  }
}

// Turns a tile's rows into columns while they are narrow. `out` has a column every `stride` values.
template <typename Narrow, typename Full>
inline void write_columns(const uint8_t* tile, int64_t rows, int64_t columns, Full* out,
                          int64_t stride, bool is_streamed) {
  constexpr int side = square_side<Narrow>;
  alignas(line_bytes) uint8_t turned[side][tile_rows * sizeof(Narrow)];
  for (int64_t first = 0; first < columns; first += side) {
    for (int64_t row = 0; row < tile_rows; row += side) {
      const auto line = [&](int i) {
        return tile + ((row + i) * columns + first) * sizeof(Narrow);
      };
      transpose_square<Narrow>(line, turned[0] + row * sizeof(Narrow), sizeof turned[0]);
    }
    for (int64_t c = first; c < std::min(columns, first + side); ++c) {
      write_run<Narrow>(turned[c - first], rows, out + c * stride, is_streamed);
    }
  }
}

inline void gather(const Gathering& job) {
  int64_t widest = 0, row_bytes = 0;
  for (const MatrixShape& matrix : job.matrices) {
    widest = std::max(widest, matrix.columns * matrix.size);
    row_bytes += matrix.columns * matrix.size;
  }
  const bool is_streamed = int64_t(job.places.size()) * row_bytes >= least_bytes_streamed;
  // A square may reach past the last column, and the last row.
  std::vector<uint8_t> scratch(tile_rows * widest + 16);

  const RowPlace *places = job.places.data(), *const end = places + job.places.size();
  uint8_t* const* outs = job.outs.data();
  for (const int64_t rows : job.counts) {
    for (int64_t first = 0; first < rows; first += tile_rows) {
      const Tile tile{places, std::min(tile_rows, rows - first), end - places - rows_ahead};
      for (size_t group = 0; group < job.matrices.size(); ++group) {
        const int64_t columns = job.matrices[group].columns;
        visit_size(job.matrices[group].size, [&](auto full) {
          using Full = decltype(full);
          Full* out = reinterpret_cast<Full*>(outs[group]);
          int width = 1;
          for (int64_t i = 0; i < tile.rows; ++i) {
            width = std::max(width, places[i].block->segments[group].width);
          }
          visit_size(width, [&](auto narrow) {
            using Narrow = decltype(narrow);
            if constexpr (sizeof(Narrow) <= sizeof(Full)) {
              tile.unpack(group, columns, reinterpret_cast<Narrow*>(scratch.data()));
              if (job.matrices[group].by_rows || columns == 1) {
                return write_run<Narrow>(scratch.data(), tile.rows * columns, out + first * columns,
                                         is_streamed);
              }
              write_columns<Narrow>(scratch.data(), tile.rows, columns, out + first, rows,
                                    is_streamed);
            }
          });
        });
      }
      places += tile.rows;
    }
    outs += job.matrices.size();
  }
#if defined(FEEDMILL_X86)
  _mm_sfence();
#endif
}

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 void gather_avx2(const Gathering& job) { gather(job); }
FEEDMILL_AVX512 void gather_avx512(const Gathering& job) { gather(job); }
#endif

struct RowBytes {
  const uint8_t* bytes;
  int64_t size;
};

inline RowBytes bytes_of(const RowPlace& place, size_t index) {
  const RaggedBuffer& buffer = place.block->ragged[index];
  const int64_t start = buffer.offsets[place.row];
  return {buffer.bytes + start, buffer.offsets[place.row + 1] - start};
}

}  // namespace

void RowIndex::append(RowBlock block, int64_t start, int64_t stop) {
  blocks_.push_back(std::move(block));
  shifts_.push_back(start - rows_);
  ends_.push_back(rows_ += stop - start);
}

void RowIndex::finish() {
  // With many hints to a block, the hint is nearly always right and the branch well predicted.
  while (uint64_t(rows_ >> hint_bits_) > 32 * blocks_.size()) ++hint_bits_;
  uint32_t block = 0;
  for (int64_t row = 0; row < rows_; row += int64_t{1} << hint_bits_) {
    while (ends_[block] <= row) ++block;
    hints_.push_back(block);
  }
}

void gather_records(const Gathering& job) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return gather_avx512(job);
  if (cpu_has(Instructions::avx2)) return gather_avx2(job);
#endif
  gather(job);
}

int64_t ragged_size(const RowPlace* places, int64_t rows, size_t index) {
  int64_t size = 0;
  for (int64_t i = 0; i < rows; ++i) size += bytes_of(places[i], index).size;
  return size;
}

void gather_ragged(const RowPlace* places, int64_t rows, size_t index, uint8_t* out) {
  constexpr int64_t ahead = 8;
  for (int64_t i = 0; i < rows; ++i) {
    if (i + ahead < rows) {
      const RowBytes later = bytes_of(places[i + ahead], index);
      prefetch(later.bytes, later.size);
    }
    const RowBytes now = bytes_of(places[i], index);
    if (now.size) std::memcpy(out, now.bytes, now.size);
    out += now.size;
  }
}

}  // namespace feedmill
