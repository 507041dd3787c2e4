#include "rows/gather.h"

#include <algorithm>
#include <cstring>
#include <memory>

#include "base/cpu.h"
#include "rows/packer.h"

namespace feedmill {
namespace {

constexpr int64_t rows_ahead = 32;
constexpr int64_t tile_bytes = 96 << 10;
constexpr int64_t most_bytes_prefetched = 512;  // The CPU follows a longer run by itself.

inline void prefetch(const uint8_t* bytes, int64_t size) {
  size = std::min(size, most_bytes_prefetched);
  for (int64_t at = 0; at < size; at += 64) __builtin_prefetch(bytes + at);
  if (size) __builtin_prefetch(bytes + size - 1);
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

template <typename Full>
inline void unpack(const RowPlace* places, int64_t rows, int64_t fetch_ahead, size_t group,
                   int64_t columns, Full* out) {
  for (int64_t i = 0; i < rows; ++i) {
    if (i < fetch_ahead) {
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

inline void gather(const std::vector<RowPlace>& places, const std::vector<MatrixShape>& matrices,
                   uint8_t* const* outs) {
  const int64_t rows = places.size();
  int64_t widest = 0;
  for (const MatrixShape& matrix : matrices) {
    widest = std::max(widest, matrix.columns * matrix.size);
  }
  // Long tiles, since a column's values are written faster in longer runs.
  const int64_t tile_rows = std::clamp<int64_t>(tile_bytes / (widest + 1) / 32 * 32, 32, 512);
  const std::unique_ptr<uint8_t[]> scratch(new uint8_t[tile_rows * widest]);

  for (int64_t first = 0; first < rows; first += tile_rows) {
    const int64_t size = std::min(tile_rows, rows - first);
    for (size_t group = 0; group < matrices.size(); ++group) {
      const int64_t columns = matrices[group].columns;
      const int64_t fetch_ahead = group == 0 ? rows - first - rows_ahead : 0;
      visit_size(matrices[group].size, [&](auto full) {
        using Full = decltype(full);
        Full* out = reinterpret_cast<Full*>(outs[group]);
        const bool direct = matrices[group].by_rows || columns == 1;
        Full* tile = direct ? out + first * columns : reinterpret_cast<Full*>(scratch.get());
        unpack(&places[first], size, fetch_ahead, group, columns, tile);
        for (int64_t c = 0; !direct && c < columns; ++c) {
          for (int64_t i = 0; i < size; ++i) out[c * rows + first + i] = tile[i * columns + c];
        }
      });
    }
  }
}

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 void gather_avx2(const std::vector<RowPlace>& places,
                               const std::vector<MatrixShape>& matrices, uint8_t* const* outs) {
  gather(places, matrices, outs);
}

FEEDMILL_AVX512 void gather_avx512(const std::vector<RowPlace>& places,
                                   const std::vector<MatrixShape>& matrices, uint8_t* const* outs) {
  gather(places, matrices, outs);
}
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

void gather_records(const std::vector<RowPlace>& places, const std::vector<MatrixShape>& matrices,
                    uint8_t* const* outs) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return gather_avx512(places, matrices, outs);
  if (cpu_has(Instructions::avx2)) return gather_avx2(places, matrices, outs);
#endif
  gather(places, matrices, outs);
}

int64_t ragged_size(const std::vector<RowPlace>& places, size_t index) {
  int64_t size = 0;
  for (const RowPlace& place : places) size += bytes_of(place, index).size;
  return size;
}

void gather_ragged(const std::vector<RowPlace>& places, size_t index, uint8_t* out) {
  constexpr size_t ahead = 8;
  for (size_t i = 0; i < places.size(); ++i) {
    if (i + ahead < places.size()) {
      const RowBytes later = bytes_of(places[i + ahead], index);
      prefetch(later.bytes, later.size);
    }
    const RowBytes now = bytes_of(places[i], index);
    if (now.size) std::memcpy(out, now.bytes, now.size);
    out += now.size;
  }
}

}  // namespace feedmill
