// Part of float_kernels.cpp: LayerNorm.

FEEDMILL_KERNEL void normalize(float* values, size_t rows, size_t width, const float* weights,
                               float epsilon) {
  for (float* row = values; row < values + rows * width; row += width) {
    Vector sum{}, squares{};
    for (size_t i = 0; i < width; i += kLanes) sum += load(row, i, width);
    const float mean = sum_of(sum) / width;
    for (size_t i = 0; i < width; i += kLanes) {
      store(row, i, width, load(row, i, width) - mean);
      const Vector x = load(row, i, width);
      squares = multiply_add(x, x, squares);
    }
    const float factor = 1 / std::sqrt(sum_of(squares) / width + epsilon);
    for (size_t i = 0; i < width; i += kLanes) {
      const Vector scale = load(weights, i, width), shift = load(weights + width, i, width);
      store(row, i, width, multiply_add(load(row, i, width) * factor, scale, shift));
    }
  }
}
