#include "models/bert_layers.h"

#include <algorithm>

namespace feedmill {

void BertLayers::apply(float* padded, const uint8_t* mask, size_t texts, size_t length) const {
  std::vector<float*> places;
  std::vector<size_t> starts{0};
  for (size_t text = 0; text < texts; ++text) {
    for (size_t at = text * length; at < (text + 1) * length; ++at) {
      if (mask[at]) places.push_back(padded + at * width());
    }
    starts.push_back(places.size());
  }
  const size_t rows = places.size(), size = rows * width();
  size_t widest = 4 * width();
  for (const BertLayer& layer : layers) widest = std::max(widest, layer.up.outputs());
  Floats scratch(size + rows * widest);
  // The MLP's inner values take the place of attention's.
  float *tokens = scratch.data(), *inner = tokens + size, *attended = inner + 3 * size;

  for (size_t row = 0; row < rows; ++row) std::copy_n(places[row], width(), tokens + row * width());
  for (const BertLayer& layer : layers) {
    layer.all_three.apply({tokens, rows, nullptr, inner, false});
    for (size_t text = 0; text < texts; ++text) {
      const size_t at = starts[text] * width(), count = starts[text + 1] - starts[text];
      kernels.attend(inner + 3 * at, count, heads, head_size, attended + at);
    }
    layer.output.apply({attended, rows, tokens, tokens, false});
    kernels.normalize(tokens, rows, width(), layer.norms.data(), epsilon);
    layer.up.apply({tokens, rows, nullptr, inner, true});
    layer.down.apply({inner, rows, tokens, tokens, false});
    kernels.normalize(tokens, rows, width(), layer.norms.data() + 2 * width(), epsilon);
  }
  for (size_t row = 0; row < rows; ++row) std::copy_n(tokens + row * width(), width(), places[row]);
}

}  // namespace feedmill
