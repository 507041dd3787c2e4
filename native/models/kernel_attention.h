// Part of float_kernels.cpp: self-attention.
//
// Each lane has a query of its own. So softmax needs no sum across lanes, and no mask.

constexpr size_t kSums = 8;

// Each of the `kSums` vectors of `result` is a weighted sum of the `count` in `vectors`. A sum's
// weights lie `kSums` apart.
FEEDMILL_KERNEL void weighted_sums(const float* weights, const float* vectors, size_t count,
                                   float* result) {
  Vector sums[kSums] = {};
  for (size_t i = 0; i < count; ++i, weights += kSums, vectors += kLanes) {
    const Vector x = load(vectors);
#pragma GCC unroll 8
    for (size_t s = 0; s < kSums; ++s) accumulate(sums[s], broadcast(weights[s]), x);
  }
#pragma GCC unroll 8
  for (size_t s = 0; s < kSums; ++s) store(result + s * kLanes, sums[s]);
}

FEEDMILL_KERNEL void transpose(const float* from, size_t from_stride, size_t rows, size_t columns,
                               float* to, size_t to_stride) {
  const size_t most_rows = rows / 4 * 4, most_columns = columns / 4 * 4;
  for (size_t row = 0; row < most_rows; row += 4) {
    for (size_t column = 0; column < most_columns; column += 4) {
      __m128 x[4];
      for (size_t i = 0; i < 4; ++i) x[i] = _mm_loadu_ps(from + (row + i) * from_stride + column);
      _MM_TRANSPOSE4_PS(x[0], x[1], x[2], x[3]);
      for (size_t i = 0; i < 4; ++i) _mm_storeu_ps(to + (column + i) * to_stride + row, x[i]);
    }
  }
  for (size_t row = 0; row < rows; ++row) {
    for (size_t column = row < most_rows ? most_columns : 0; column < columns; ++column) {
      to[column * to_stride + row] = from[row * from_stride + column];
    }
  }
}

// In place, to the base 2, and but for the division: gives the factor that is left to apply.
FEEDMILL_KERNEL Vector softmax(float* scores, size_t count, float scale) {
  Vector most = load(scores), sum{};
  for (size_t i = 1; i < count; ++i) most = larger(most, load(scores + i * kLanes));
  for (size_t i = 0; i < count; ++i) {
    // Any less could give subnormal products, which are slow.
    const Vector weight = two_to_the(larger(all(-64), (load(scores + i * kLanes) - most) * scale));
    store(scores + i * kLanes, weight);
    sum += weight;
  }
  return 1 / sum;
}

FEEDMILL_KERNEL void attend(const float* parts, size_t tokens, size_t heads, size_t size,
                            float* result) {
  const size_t width = heads * size, stride = 3 * width;
  const size_t all_tokens = round_up(tokens, kSums), all_size = round_up(size, kSums);
  const size_t head_floats = all_tokens * all_size;
  Floats scratch(2 * head_floats + (all_tokens + all_size) * kLanes);
  float *keys = scratch.data(), *values = keys + head_floats, *scores = values + head_floats;
  // First the queries, and then their results.
  float* lanes = scores + all_tokens * kLanes;
  std::fill(keys, lanes + all_size * kLanes, 0.0f);
  const float scale = static_cast<float>(1 / (std::log(2.0) * std::sqrt(size)));
  for (size_t head = 0; head < width; head += size) {
    for (size_t key = 0; key < tokens; key += kSums) {
      transpose(parts + key * stride + width + head, stride, std::min(tokens - key, kSums), size,
                keys + key * size, kSums);
    }
    for (size_t token = 0; token < tokens; ++token) {
      const float* value = parts + token * stride + 2 * width + head;
      for (size_t i = 0; i < size; i += kSums) {
        float* to = values + i * tokens + token * kSums;
        if (i + kSums <= size) {
          _mm256_storeu_ps(to, _mm256_loadu_ps(value + i));
        } else {
          std::copy(value + i, value + size, to);
        }
      }
    }
    for (size_t first = 0; first < tokens; first += kLanes) {
      const size_t queries = std::min(tokens - first, kLanes);
      transpose(parts + first * stride + head, stride, queries, size, lanes, kLanes);
      for (size_t key = 0; key < tokens; key += kSums) {
        weighted_sums(keys + key * size, lanes, size, scores + key * kLanes);
      }
      const Vector factors = softmax(scores, tokens, scale);
      for (size_t i = 0; i < size; i += kSums) {
        weighted_sums(values + i * tokens, scores, tokens, lanes + i * kLanes);
      }
      for (size_t i = 0; i < size; ++i)
        store(lanes + i * kLanes, load(lanes + i * kLanes) * factors);
      transpose(lanes, kLanes, size, queries, result + first * width + head, width);
    }
  }
}
