// Part of float_kernels.cpp: a linear layer, by plain FMAs or by Winograd's inner product.
//
// Winograd (1968) has x0 w0 + x1 w1 = (x0 + w1)(x1 + w0) - x0 x1 - w0 w1, where the last two terms
// are summed once for a whole row or column. Two of every three products are made so, and the third
// plainly. So two additions and two FMAs, which run side by side, stand in for three FMAs. With few
// registers, loads and dispatch set the pace, and two of every four do better.

// A tile of the result, `kRows` by `kVectors`, stays in registers. A step of the loop makes
// `kParts` products for each sum, and `kSteps` are unrolled.
template <size_t kRows, size_t kVectors, bool kWinograd, size_t kParts = 3, size_t kSteps = 1,
          size_t kBlockInputs = 384>
struct Linear {
  static constexpr size_t kColumns = kVectors * kLanes, kLine = 16;
  // A step takes inputs i, i + kLanes and so on of a group. The first two are its pair.
  static constexpr size_t kGroup = kParts * kLanes;
  // A block of the input, of so many rows and `kBlockInputs`, stays in the L2 cache.
  static constexpr size_t kBlockRows = 264;
  static_assert(kBlockInputs % kGroup == 0 && kLanes % kSteps == 0);

  // A panel is the weights of a tile's columns for a block's inputs, after these for each column.
  static constexpr size_t kScales = 0, kPairSums = kColumns, kBiases = 2 * kColumns;
  static constexpr size_t kPanelHead = 3 * kColumns;
  // For each group of a tile. A block's tiles then fetch a whole panel between them.
  static constexpr size_t kLinesAhead = kGroup * kColumns / kLine * kRows / kBlockRows + 1;

  struct alignas(64) TileInput {
    TileInput() {}
    float values[kBlockInputs / kGroup][kRows][kGroup];
    float scales[kRows], pair_sums[kRows];
  };

  struct TileOutput {
    float* result;
    const float* other;
    size_t stride, rows, columns;
    bool then_gelu;
  };

  static size_t panel_size(size_t inputs) {
    return kPanelHead + round_up(inputs, kGroup) * kColumns;
  }

  // Rows and columns are divided by their lengths, or the smaller of x and w is lost in x + w.
  static float scale_of(double squares) {
    return kWinograd ? static_cast<float>(std::max(std::sqrt(squares), 1e-15)) : 1;
  }

  static void pack_column(const float* weights, size_t count, float* panel) {
    double squares = 0, pairs = 0;
    for (size_t i = 0; i < count; ++i) squares += double{weights[i]} * weights[i];
    const float scale = panel[kScales] = scale_of(squares);
    auto scaled = [&](size_t i) { return i < count ? weights[i] / scale : 0.0f; };
    float* next = panel + kPanelHead;
    for (size_t group = 0; group < count; group += kGroup) {
      for (size_t i = group; i < group + kLanes; ++i) {
        for (size_t part = 0; part < kParts; ++part, next += kColumns) {
          *next = scaled(i + part * kLanes);
        }
        pairs += double{scaled(i)} * scaled(i + kLanes);
      }
    }
    panel[kPairSums] = static_cast<float>(pairs);
  }

  static Floats pack(const float* weight, const float* bias, size_t outputs, size_t inputs) {
    const size_t blocks = round_up(inputs, kBlockInputs) / kBlockInputs;
    const size_t size = round_up(outputs, kColumns) * (3 * blocks + round_up(inputs, kGroup));
    Floats panels(size);
    float* panel = panels.data();
    std::fill_n(panel, size, 0.0f);
    for (size_t first = 0; first < inputs; first += kBlockInputs) {
      const size_t count = std::min(inputs - first, kBlockInputs);
      for (size_t left = 0; left < outputs; left += kColumns, panel += panel_size(count)) {
        for (size_t column = left; column < std::min(outputs, left + kColumns); ++column) {
          pack_column(weight + column * inputs + first, count, panel + column - left);
          if (first == 0) panel[kBiases + column - left] = bias[column];
        }
      }
    }
    return panels;
  }

  // Zeros follow the `count` values, up to `groups`.
  FEEDMILL_KERNEL static void pack_row(const float* input, size_t count, size_t groups,
                                       TileInput& tile, size_t row) {
    Vector squares[kParts] = {}, pairs{};
    for (size_t i = 0; kWinograd && i < count; i += kGroup) {
      for (size_t part = 0; part < kParts; ++part) {
        const Vector x = load(input, i + part * kLanes, count);
        squares[part] = multiply_add(x, x, squares[part]);
      }
    }
    for (size_t part = 1; part < kParts; ++part) squares[0] += squares[part];
    tile.scales[row] = scale_of(sum_of(squares[0]));
    const float factor = 1 / tile.scales[row];
    for (size_t group = 0; group < groups; ++group) {
      Vector x[kParts];
      for (size_t part = 0; part < kParts; ++part) {
        x[part] = load(input, group * kGroup + part * kLanes, count) * factor;
        store(tile.values[group][row] + part * kLanes, x[part]);
      }
      pairs = multiply_add(x[0], x[1], pairs);
    }
    if (kWinograd) tile.pair_sums[row] = sum_of(pairs);
  }

  using Sums = Vector[kRows][kVectors];

  FEEDMILL_KERNEL static void add_product(const float* inputs, const float* weights, Sums& sums) {
    Vector w[kVectors];
#pragma GCC unroll 3
    for (size_t v = 0; v < kVectors; ++v) w[v] = load(weights + v * kLanes);
#pragma GCC unroll 12
    for (size_t row = 0; row < kRows; ++row) {
      const Vector x = broadcast(inputs[row * kGroup]);
#pragma GCC unroll 3
      for (size_t v = 0; v < kVectors; ++v) accumulate(sums[row][v], x, w[v]);
    }
  }

  FEEDMILL_KERNEL static void add_pair(const float* inputs, const float* weights, Sums& sums) {
    Vector w[2 * kVectors];
#pragma GCC unroll 6
    for (size_t v = 0; v < 2 * kVectors; ++v) w[v] = load(weights + v * kLanes);
#pragma GCC unroll 6
    for (size_t row = 0; row < kRows; ++row) {
      const float* x = inputs + row * kGroup;
      const Vector x0 = broadcast(x[0]), x1 = broadcast(x[kLanes]);
#pragma GCC unroll 3
      for (size_t v = 0; v < kVectors; ++v) {
        accumulate(sums[row][v], x0 + w[kVectors + v], x1 + w[v]);
      }
    }
  }

  // Meanwhile a part of the next panel, from `ahead`, is fetched into the cache.
  FEEDMILL_KERNEL static void multiply(const TileInput& tile, const float* panel, size_t groups,
                                       const float* ahead, const TileOutput& to) {
    Sums sums;
#pragma GCC unroll 12
    for (size_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 3
      for (size_t v = 0; v < kVectors; ++v) {
        sums[row][v] =
            kWinograd ? -(load(panel + kPairSums + v * kLanes) + tile.pair_sums[row]) : Vector{};
        if (row >= to.rows || v * kLanes % kLine) continue;
        __builtin_prefetch(to.result + row * to.stride + v * kLanes, 1, 2);
        if (to.other) __builtin_prefetch(to.other + row * to.stride + v * kLanes, 0, 2);
      }
    }
    const float* weights = panel + kPanelHead;
    for (size_t group = 0; group < groups; ++group) {
      for (size_t line = 0; line < kLinesAhead; ++line, ahead += kLine) {
        __builtin_prefetch(ahead, 0, 2);
      }
#pragma GCC unroll 1
      for (size_t first = 0; first < kLanes; first += kSteps) {
#pragma GCC unroll 2
        for (size_t i = 0; i < kSteps; ++i, weights += kParts * kColumns) {
          const float* inputs = tile.values[group][0] + first + i;
          asm("" : "+r"(inputs));  // Or the compiler spends a register on each row's address.
          if constexpr (kWinograd) add_pair(inputs, weights, sums);
#pragma GCC unroll 4
          for (size_t part = kWinograd ? 2 : 0; part < kParts; ++part) {
            add_product(inputs + part * kLanes, weights + part * kColumns, sums);
          }
        }
      }
    }
    Sums values;
#pragma GCC unroll 12
    for (size_t row = 0; row < kRows; ++row) {
#pragma GCC unroll 3
      for (size_t v = 0; v < kVectors; ++v) {
        const Vector bias = load(panel + kBiases + v * kLanes);
        values[row][v] = kWinograd ? multiply_add(sums[row][v] * tile.scales[row],
                                                  load(panel + kScales + v * kLanes), bias)
                                   : sums[row][v] + bias;
      }
    }
    write(values, to);
  }

  FEEDMILL_KERNEL static void write(const Sums& values, TileOutput to) {
    for (size_t row = 0; row < std::min(to.rows, kRows); ++row) {
#pragma GCC unroll 3
      for (size_t v = 0; v < kVectors; ++v) {
        Vector value = values[row][v];
        if (to.other) value += load(to.other + row * to.stride, v * kLanes, to.columns);
        if (to.then_gelu) value = gelu(value);
        store(to.result + row * to.stride, v * kLanes, to.columns, value);
      }
    }
  }

  FEEDMILL_KERNEL static void apply(const float* panels, size_t outputs, size_t inputs,
                                    const Product& product) {
    const size_t rows = product.rows;
    if (rows == 0) return;
    const size_t blocks = round_up(rows, kBlockRows) / kBlockRows;
    const size_t step = round_up(round_up(rows, blocks) / blocks, kRows);
    std::vector<TileInput> tiles(step / kRows);
    for (size_t top = 0; top < rows; top += step) {
      const size_t height = std::min(rows - top, step);
      const float* panel = panels;
      for (size_t first = 0; first < inputs; first += kBlockInputs) {
        const size_t count = std::min(inputs - first, kBlockInputs);
        const size_t groups = round_up(count, kGroup) / kGroup;
        for (size_t row = 0; row < round_up(height, kRows); ++row) {
          const float* values = product.input + (top + std::min(row, height - 1)) * inputs + first;
          pack_row(values, count, groups, tiles[row / kRows], row % kRows);
        }
        // Each block of inputs adds to the result of those before.
        const float* added = first ? product.result : product.other;
        const bool then_gelu = product.then_gelu && first + count == inputs;
        for (size_t left = 0; left < outputs; left += kColumns, panel += panel_size(count)) {
          const float* ahead = panel + panel_size(count);
          for (size_t row = 0; row < height; row += kRows, ahead += groups * kLinesAhead * kLine) {
            const size_t at = (top + row) * outputs + left;
            multiply(tiles[row / kRows], panel, groups, ahead,
                     {product.result + at, added ? added + at : nullptr, outputs, height - row,
                      outputs - left, then_gelu});
          }
        }
      }
    }
  }
};
