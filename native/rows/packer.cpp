#include "rows/packer.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/cpu.h"
#include "rows/squares.h"

namespace feedmill {
namespace {

// The records of one tile stay in the first-level cache while every column is written to them.
constexpr int64_t tile_rows = 128;

template <int for_writing>
inline void prefetch_run(const void* start, int64_t size) {
  for (int64_t at = 0; at < size; at += 64) {
    __builtin_prefetch(static_cast<const uint8_t*>(start) + at, for_writing);
  }
}

inline int find_width(const ColumnGroup& group, int64_t rows) {
  int width = 1;
  visit_size(group.size, [&](auto full) {
    using Full = decltype(full);
    for (const uint8_t* column : group.columns) {
      if (width == sizeof(Full)) return;
      const Full* values = reinterpret_cast<const Full*>(column);
      Full magnitudes = 0;
      for (int64_t i = 0; i < rows; ++i) magnitudes |= values[i] < 0 ? ~values[i] : values[i];
      while (magnitudes >> (8 * width - 1)) width *= 2;
    }
  });
  return width;
}

// Joins as many columns as fill a word, in vector registers, and then stores a word to each row.
template <typename Full, typename Narrow>
inline void pack_words(const uint8_t* const* columns, int64_t first, int64_t rows, uint8_t* out,
                       int64_t stride) {
  constexpr int count = 8 / sizeof(Narrow);
  const Full* values[count];
  for (int c = 0; c < count; ++c) values[c] = reinterpret_cast<const Full*>(columns[c]) + first;
  // There are more columns than the CPU's own prefetcher can follow.
  for (const Full* column : values) prefetch_run<0>(column + rows, tile_rows * sizeof(Full));
  uint64_t words[tile_rows];
  for (int64_t i = 0; i < rows; ++i) {
    uint64_t word = 0;
    for (int c = 0; c < count; ++c) {
      constexpr uint64_t mask = ~uint64_t{0} >> (64 - 8 * sizeof(Narrow));
      word |= (uint64_t(values[c][i]) & mask) << (8 * sizeof(Narrow) * c);
    }
    words[i] = word;
  }
  for (int64_t i = 0; i < rows; ++i) std::memcpy(out + i * stride, words + i, 8);
}

// For a whole tile of columns that need no narrowing.
template <typename T>
inline void pack_squares(const uint8_t* const* columns, int64_t first, uint8_t* out,
                         int64_t stride) {
  const uint8_t* values[square_side<T>];
  for (int c = 0; c < square_side<T>; ++c) {
    values[c] = columns[c] + first * sizeof(T);
    prefetch_run<0>(values[c] + tile_rows * sizeof(T), tile_rows * sizeof(T));
  }
  for (int64_t row = 0; row < tile_rows; row += square_side<T>) {
    transpose_square<T>([&](int c) { return values[c] + row * sizeof(T); }, out + row * stride,
                        stride);
  }
}

template <typename Full, typename Narrow>
inline void pack_tiles(const ColumnGroup& group, int64_t rows, uint8_t* out, int64_t stride) {
  constexpr size_t in_word = 8 / sizeof(Narrow);
  const size_t count = group.columns.size();
  for (int64_t first = 0; first < rows; first += tile_rows) {
    const int64_t size = std::min(tile_rows, rows - first);
    uint8_t* tile = out + first * stride;
    size_t c = 0;
    constexpr size_t side = square_side<Full>;
    for (; sizeof(Full) == sizeof(Narrow) && size == tile_rows && c + side <= count; c += side) {
      prefetch_run<1>(tile + tile_rows * (stride + c * sizeof(Full)), tile_rows * 16);
      pack_squares<Full>(&group.columns[c], first, tile + c * sizeof(Full), stride);
    }
    for (; c + in_word <= count; c += in_word) {
      prefetch_run<1>(tile + tile_rows * (stride + c * sizeof(Narrow)), tile_rows * 8);
      pack_words<Full, Narrow>(&group.columns[c], first, size, tile + c * sizeof(Narrow), stride);
    }
    for (; c < count; ++c) {
      const Full* values = reinterpret_cast<const Full*>(group.columns[c]) + first;
      for (int64_t i = 0; i < size; ++i) {
        std::memcpy(tile + i * stride + c * sizeof(Narrow), values + i, sizeof(Narrow));
      }
    }
  }
}

inline void pack(const ColumnGroup& group, int width, int64_t rows, uint8_t* out, int64_t stride) {
  visit_size(group.size, [&](auto full) {
    visit_size(width, [&](auto narrow) {
      if constexpr (sizeof(narrow) <= sizeof(full)) {
        pack_tiles<decltype(full), decltype(narrow)>(group, rows, out, stride);
      }
    });
  });
}

#if defined(FEEDMILL_X86)
FEEDMILL_AVX2 int find_width_avx2(const ColumnGroup& group, int64_t rows) {
  return find_width(group, rows);
}

FEEDMILL_AVX512 int find_width_avx512(const ColumnGroup& group, int64_t rows) {
  return find_width(group, rows);
}

FEEDMILL_AVX2 void pack_avx2(const ColumnGroup& group, int width, int64_t rows, uint8_t* out,
                             int64_t stride) {
  pack(group, width, rows, out, stride);
}

FEEDMILL_AVX512 void pack_avx512(const ColumnGroup& group, int width, int64_t rows, uint8_t* out,
                                 int64_t stride) {
  pack(group, width, rows, out, stride);
}
#endif

}  // namespace

int narrowest_width(const ColumnGroup& group, int64_t rows) {
  // Where any column needs the full width, its first rows mostly show it.
  if (find_width(group, std::min(rows, tile_rows)) == group.size) return group.size;
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return find_width_avx512(group, rows);
  if (cpu_has(Instructions::avx2)) return find_width_avx2(group, rows);
#endif
  return find_width(group, rows);
}

void pack_group(const ColumnGroup& group, int width, int64_t rows, uint8_t* out, int64_t stride) {
#if defined(FEEDMILL_X86)
  if (cpu_has(Instructions::avx512)) return pack_avx512(group, width, rows, out, stride);
  if (cpu_has(Instructions::avx2)) return pack_avx2(group, width, rows, out, stride);
#endif
  pack(group, width, rows, out, stride);
}

}  // namespace feedmill
