// Which source each of a lane's draws goes to. loader/mixing.py makes the tree, and explains it.
#pragma once

#include <cstdint>
#include <vector>

namespace feedmill {

// Of the first n draws that reach it, floor(n * fraction + offset) go to `light`. A node below
// `sources` is that source, and any other is split number node - sources.
struct Split {
  int32_t light, heavy;
  double fraction, offset;
};

// For each draw from `start` up to `stop`: its source, and how many that source had before it.
void draw_sources(const std::vector<Split>& splits, int32_t sources, int32_t root, int64_t start,
                  int64_t stop, int64_t* drawn, int64_t* before);

}  // namespace feedmill
