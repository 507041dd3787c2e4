// All the layers of an encoder of BERT's kind, in float32, with no work spent on padding.
#pragma once

#include <cstdint>
#include <vector>

#include "models/packed_linear.h"

namespace feedmill {

// Attention and an MLP with GELU, each added to its input and followed by a LayerNorm.
struct BertLayer {
  // The first gives queries, keys and values.
  PackedLinear all_three, output, up, down;
  // The scales and shifts of one LayerNorm, and then of the other.
  std::vector<float> norms;
};

struct BertLayers {
  const FloatKernels& kernels;
  size_t heads, head_size;
  float epsilon;
  std::vector<BertLayer> layers;

  size_t width() const { return heads * head_size; }

  // In place, on `texts` rows of `length` tokens. Those that `mask` has as 0 are left as they are.
  void apply(float* padded, const uint8_t* mask, size_t texts, size_t length) const;
};

}  // namespace feedmill
