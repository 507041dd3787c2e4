#include "rows/mixing.h"

#include <algorithm>
#include <numeric>

namespace feedmill {

void draw_sources(const std::vector<Split>& splits, int32_t sources, int32_t root, int64_t start,
                  int64_t stop, int64_t* drawn, int64_t* before) {
  // The draws that reach a node lie side by side, so that no loop has a branch to mispredict.
  struct Arrivals {
    int32_t node;
    int64_t earlier;
    uint32_t *first, *last;
  };
  std::vector<uint32_t> draws(stop - start), aside(stop - start + 1);
  std::iota(draws.begin(), draws.end(), 0);
  std::vector<Arrivals> pending{{root, start, draws.data(), draws.data() + draws.size()}};
  while (!pending.empty()) {
    const auto [node, earlier, first, last] = pending.back();
    pending.pop_back();
    if (node < sources || first == last) {
      for (const uint32_t* draw = first; draw < last; ++draw) {
        drawn[*draw] = node;
        before[*draw] = earlier + (draw - first);
      }
      continue;
    }
    const Split split = splits[node - sources];
    const auto lights = [&](int64_t n) { return int64_t(n * split.fraction + split.offset); };
    const int64_t at_first = lights(earlier);
    int64_t light = 0;
    for (int64_t i = 0, count = last - first; i < count; ++i) {
      aside[light] = first[i - light] = first[i];
      light = lights(earlier + i + 1) - at_first;
    }
    std::copy_n(aside.data(), light, last - light);
    pending.push_back({split.heavy, earlier - at_first, first, last - light});
    pending.push_back({split.light, at_first, last - light, last});
  }
}

}  // namespace feedmill
