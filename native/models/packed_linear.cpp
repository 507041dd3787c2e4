#include "models/packed_linear.h"

#include <algorithm>
#include <cmath>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>
#endif

namespace feedmill {
namespace {

constexpr size_t kLanes = 16;
// A tile of the result stays in 18 registers.
constexpr size_t kTileRows = 6, kVectors = 3, kTileColumns = kVectors * kLanes;
// Inputs i, i + 16 and i + 32 of a group make a triple.
constexpr size_t kGroup = 3 * kLanes;
// A block of the input, of so many rows and inputs, stays in the L2 cache.
constexpr size_t kBlockRows = 44 * kTileRows, kBlockInputs = 8 * kGroup;

// A panel is the weights of one tile's columns for one block's inputs, after these for each column.
constexpr size_t kScales = 0, kPairSums = kTileColumns, kBiases = 2 * kTileColumns;
constexpr size_t kPanelHead = 3 * kTileColumns;

size_t round_up(size_t count, size_t step) { return (count + step - 1) / step * step; }

size_t panel_size(size_t inputs) { return kPanelHead + round_up(inputs, kGroup) * kTileColumns; }

// Rows and columns are divided by their lengths, or the smaller of x and w would be lost in x + w.
double scale_of(double squares) { return std::max(std::sqrt(squares), 1e-15); }

void pack_column(const float* weights, size_t count, float* panel) {
  double squares = 0, pairs = 0;
  for (size_t i = 0; i < count; ++i) squares += double{weights[i]} * weights[i];
  const float scale = panel[kScales] = static_cast<float>(scale_of(squares));
  auto scaled = [&](size_t i) { return i < count ? weights[i] / scale : 0.0f; };
  float* next = panel + kPanelHead;
  for (size_t group = 0; group < count; group += kGroup) {
    for (size_t i = group; i < group + kLanes; ++i) {
      for (size_t third = 0; third < 3; ++third, next += kTileColumns) {
        *next = scaled(i + third * kLanes);
      }
      pairs += double{scaled(i)} * scaled(i + kLanes);
    }
  }
  panel[kPairSums] = static_cast<float>(pairs);
}

#if defined(FEEDMILL_X86)
// For each group of a tile. A block's tiles then fetch a whole panel between them.
constexpr size_t kLinesAhead = 4;

struct alignas(64) TileInput {
  float values[kBlockInputs / kGroup][kTileRows][kGroup];
  float scales[kTileRows], pair_sums[kTileRows];
};

// The lanes from `at` that are before `end`.
__mmask16 lanes_before(size_t at, size_t end) {
  return static_cast<__mmask16>((1u << std::min(end - std::min(at, end), kLanes)) - 1);
}

// GCC 12 warns of its own _mm512_reduce_add_ps.
FEEDMILL_AVX512 float sum_of(__m512 x) {
  const __m512i lanes = _mm512_set_epi32(15, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0);
  for (int apart = kLanes / 2; apart > 0; apart /= 2) {
    x += _mm512_maskz_permutexvar_ps(0xffff, lanes ^ _mm512_set1_epi32(apart), x);
  }
  return x[0];
}

FEEDMILL_AVX512 void pack_row(const float* input, size_t count, TileInput& tile, size_t row) {
  __m512 squares = _mm512_setzero_ps(), pairs = squares;
  for (size_t i = 0; i < count; i += kLanes) {
    const __m512 x = _mm512_maskz_loadu_ps(lanes_before(i, count), input + i);
    squares = _mm512_fmadd_ps(x, x, squares);
  }
  tile.scales[row] = static_cast<float>(scale_of(sum_of(squares)));
  const __m512 factor = _mm512_set1_ps(1 / tile.scales[row]);
  for (size_t group = 0; group * kGroup < count; ++group) {
    __m512 x[3];
    for (size_t third = 0; third < 3; ++third) {
      const size_t i = group * kGroup + third * kLanes;
      x[third] = _mm512_maskz_loadu_ps(lanes_before(i, count), input + i) * factor;
      _mm512_store_ps(tile.values[group][row] + third * kLanes, x[third]);
    }
    pairs = _mm512_fmadd_ps(x[0], x[1], pairs);
  }
  tile.pair_sums[row] = sum_of(pairs);
}

// On Zen 4, the vbroadcastss that compilers choose takes a turn from the arithmetic. This does not.
FEEDMILL_AVX512 __m512 broadcast(const float& value) {
  __m512 all;
  asm("vpbroadcastd %1, %0" : "=v"(all) : "m"(value));
  return all;
}

struct TileOutput {
  float* result;
  const float* other;
  size_t stride, rows, columns;
};

// Meanwhile a part of the next panel, from `ahead`, is fetched into the cache.
FEEDMILL_AVX512 void multiply(const TileInput& tile, const float* panel, size_t groups,
                              const float* ahead, const TileOutput& to) {
  __m512 sums[kTileRows][kVectors];
#pragma GCC unroll 6
  for (size_t row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 3
    for (size_t v = 0; v < kVectors; ++v) {
      sums[row][v] = -(_mm512_load_ps(panel + kPairSums + v * kLanes) + tile.pair_sums[row]);
      if (row >= to.rows) continue;
      __builtin_prefetch(to.result + row * to.stride + v * kLanes, 1, 2);
      if (to.other) __builtin_prefetch(to.other + row * to.stride + v * kLanes, 0, 2);
    }
  }
  const float* weights = panel + kPanelHead;
  for (size_t group = 0; group < groups; ++group) {
    for (size_t line = 0; line < kLinesAhead; ++line, ahead += kLanes)
      __builtin_prefetch(ahead, 0, 2);
#pragma GCC unroll 1
    for (size_t i = 0; i < kLanes; ++i, weights += 3 * kTileColumns) {
      const float* inputs = tile.values[group][0] + i;
      asm("" : "+r"(inputs));  // Or the compiler spends a register on each row's address.
      __m512 w[3 * kVectors];
#pragma GCC unroll 9
      for (size_t at = 0; at < 3 * kVectors; ++at) w[at] = _mm512_load_ps(weights + at * kLanes);
#pragma GCC unroll 6
      for (size_t row = 0; row < kTileRows; ++row) {
        const float* x = inputs + row * kGroup;
        const __m512 x0 = broadcast(x[0]), x1 = broadcast(x[kLanes]);
        const __m512 x2 = broadcast(x[2 * kLanes]);
#pragma GCC unroll 3
        for (size_t v = 0; v < kVectors; ++v) {
          const __m512 sum = _mm512_fmadd_ps(x2, w[2 * kVectors + v], sums[row][v]);
          sums[row][v] = _mm512_fmadd_ps(x0 + w[kVectors + v], x1 + w[v], sum);
        }
      }
    }
  }
#pragma GCC unroll 6
  for (size_t row = 0; row < kTileRows; ++row) {
#pragma GCC unroll 3
    for (size_t v = 0; v < kVectors; ++v) {
      if (row >= to.rows) continue;
      const size_t column = v * kLanes, at = row * to.stride + column;
      const __mmask16 lanes = lanes_before(column, to.columns);
      __m512 value =
          _mm512_fmadd_ps(sums[row][v] * tile.scales[row], _mm512_load_ps(panel + kScales + column),
                          _mm512_load_ps(panel + kBiases + column));
      if (to.other) value += _mm512_maskz_loadu_ps(lanes, to.other + at);
      _mm512_mask_storeu_ps(to.result + at, lanes, value);
    }
  }
}
#endif

}  // namespace

PackedLinear::PackedLinear(const float* weight, const float* bias, size_t outputs, size_t inputs)
    : outputs_(outputs), inputs_(inputs) {
  const size_t tiles = round_up(outputs, kTileColumns) / kTileColumns;
  const size_t blocks = round_up(inputs, kBlockInputs) / kBlockInputs;
  const size_t each = blocks * kPanelHead + round_up(inputs, kGroup) * kTileColumns;
  panels_.resize(tiles * each / kLanes);
  float* panel = reinterpret_cast<float*>(panels_.data());
  for (size_t first = 0; first < inputs; first += kBlockInputs) {
    const size_t count = std::min(inputs - first, kBlockInputs);
    for (size_t left = 0; left < outputs; left += kTileColumns, panel += panel_size(count)) {
      for (size_t column = left; column < std::min(outputs, left + kTileColumns); ++column) {
        pack_column(weight + column * inputs + first, count, panel + column - left);
        if (first == 0) panel[kBiases + column - left] = bias[column];
      }
    }
  }
}

#if defined(FEEDMILL_X86)
bool PackedLinear::is_quick() { return cpu_has(Instructions::avx512) && __builtin_cpu_is("amd"); }

void PackedLinear::apply(const float* input, size_t rows, const float* other, float* result) const {
  if (rows == 0) return;
  const size_t blocks = round_up(rows, kBlockRows) / kBlockRows;
  const size_t step = round_up(round_up(rows, blocks) / blocks, kTileRows);
  std::vector<TileInput> tiles(step / kTileRows);
  for (size_t top = 0; top < rows; top += step) {
    const size_t height = std::min(rows - top, step);
    const float* panel = reinterpret_cast<const float*>(panels_.data());
    for (size_t first = 0; first < inputs_; first += kBlockInputs) {
      const size_t count = std::min(inputs_ - first, kBlockInputs);
      const size_t groups = round_up(count, kGroup) / kGroup;
      for (size_t row = 0; row < height; ++row) {
        const float* values = input + (top + row) * inputs_ + first;
        pack_row(values, count, tiles[row / kTileRows], row % kTileRows);
      }
      // Each block of inputs adds to the result of those before.
      const float* added = first ? result : other;
      for (size_t left = 0; left < outputs_; left += kTileColumns, panel += panel_size(count)) {
        const float* ahead = panel + panel_size(count);
        for (size_t row = 0; row < height;
             row += kTileRows, ahead += groups * kLinesAhead * kLanes) {
          const size_t at = (top + row) * outputs_ + left;
          multiply(
              tiles[row / kTileRows], panel, groups, ahead,
              {result + at, added ? added + at : nullptr, outputs_, height - row, outputs_ - left});
        }
      }
    }
  }
}
#else
bool PackedLinear::is_quick() { return false; }

void PackedLinear::apply(const float*, size_t, const float*, float*) const {}
#endif

}  // namespace feedmill
