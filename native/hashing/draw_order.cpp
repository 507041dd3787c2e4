#include "hashing/draw_order.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/unrolled_loop.h"
#include "hashing/splitmix.h"

namespace feedmill {
namespace {

// A group of this many fits in the CPU's nearest caches.
constexpr uint32_t kGroupSize = 2048;

struct DrawnRow {
  uint64_t draw;
  uint32_t place;
};

inline uint32_t scaled(uint64_t draw, uint32_t range) {
  return static_cast<__uint128_t>(draw) * range >> 64;
}

// Moves item(i) to its place in `out`, by bin(i), and leaves each bin's end in `ends`.
template <typename Bin, typename Item, typename T>
void counting_sort(uint32_t count, uint32_t bins, std::vector<uint32_t>& ends, Bin bin, Item item,
                   T* out) {
  ends.assign(bins + 1, 0);
  uint32_t* const next = ends.data();
  unrolled_loop(count, bin, [=](uint32_t found) { ++next[found + 1]; });
  std::partial_sum(ends.begin(), ends.end(), next);
  constexpr uint32_t kRun = 512;
  uint32_t places[kRun];
  for (uint64_t first = 0; first < count; first += kRun) {
    const uint32_t size = std::min<uint64_t>(kRun, count - first);
    uint32_t* place = places;
    unrolled_loop(
        size, [=](uint32_t i) { return bin(first + i); },
        [&](uint32_t found) { *place++ = next[found]++; });
    unrolled_loop(
        size, [&](uint32_t i) { return std::pair(out + places[i], item(first + i)); },
        [](auto placed) { *placed.first = placed.second; });
  }
}

// Draws are uniform within any range, so their leading bits there spread them about evenly.
class Bins {
 public:
  template <typename Draw>
  Bins(uint32_t count, uint32_t most, Draw draw) {
    uint64_t high = 0;
    for (uint32_t i = 0; i < count; ++i) {
      low_ = std::min(low_, draw(i));
      high = std::max(high, draw(i));
    }
    while (shift_ < 63 && (high - low_) >> shift_ > most) ++shift_;
    size_ = (*this)(high) + 1;
  }

  uint32_t size() const { return size_; }
  uint32_t operator()(uint64_t draw) const { return (draw - low_) >> shift_; }

 private:
  uint64_t low_ = UINT64_MAX;
  int shift_ = 0;
  uint32_t size_;
};

}  // namespace

void fill_draws(uint64_t key, const uint64_t* numbers, uint64_t count, uint64_t* out) {
  for (uint64_t i = 0; i < count; ++i) out[i] = splitmix(key, numbers[i]);
}

void group_by_draw(uint64_t key, uint64_t first, uint32_t count, uint32_t groups, uint32_t* order,
                   int64_t* starts) {
  std::vector<uint32_t> ends;
  counting_sort(
      count, groups, ends, [=](uint32_t i) { return scaled(splitmix(key, first + i), groups); },
      [](uint32_t i) { return i; }, order);
  starts[0] = 0;
  std::copy_n(ends.begin(), groups, starts + 1);
}

void sort_by_draw(uint64_t key, const uint64_t* numbers, uint32_t count, uint32_t* order) {
  if (count == 0) return;
  const auto draw = [=](uint32_t i) { return splitmix(key, numbers[i]); };
  const Bins groups(count, count / kGroupSize + 1, draw);
  std::vector<uint32_t> ends, bin_ends;
  counting_sort(
      count, groups.size(), ends, [=](uint32_t i) { return groups(draw(i)); },
      [](uint32_t i) { return i; }, order);

  std::vector<DrawnRow> group, sorted;
  for (uint32_t number = 0, start = 0; number < groups.size(); start = ends[number++]) {
    const uint32_t size = ends[number] - start;
    if (size == 0) continue;
    group.resize(size);
    sorted.resize(size);
    for (uint32_t i = 0; i < size; ++i) group[i] = {draw(order[start + i]), order[start + i]};
    const Bins bins(size, 4 * std::min(size, UINT32_MAX / 8),
                    [&](uint32_t i) { return group[i].draw; });
    counting_sort(
        size, bins.size(), bin_ends, [&](uint32_t i) { return bins(group[i].draw); },
        [&](uint32_t i) { return group[i]; }, sorted.data());
    // Few bins hold more than one, so an insertion sort has little left to do.
    for (uint32_t i = 1; i < size; ++i) {
      for (uint32_t at = i; at > 0 && sorted[at].draw < sorted[at - 1].draw; --at) {
        std::swap(sorted[at], sorted[at - 1]);
      }
    }
    for (uint32_t i = 0; i < size; ++i) order[start + i] = sorted[i].place;
  }
}

}  // namespace feedmill
