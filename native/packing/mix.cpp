#include <algorithm>

#include "packing/plan.h"

namespace feedmill::packing {
namespace {

// Samples of a kind this common get new packmates anyway, as they take their slots at random.
constexpr uint32_t common_from = 64;
constexpr size_t most_rounds = 128;
constexpr size_t most_tries = 1 << 19;

struct KindSlot {
  uint32_t kind, slot, pack;
};

}  // namespace

void mix_packs(const SampleKinds& kinds, const Amounts& capacity, uint64_t key, Packs& packs) {
  // The slots of rare kinds, sorted by kind. Neighbours are near in size, so they can often swap.
  std::vector<uint32_t> next(kinds.counts.size());
  size_t rare = 0;
  for (size_t kind = 0; kind < next.size(); ++kind) {
    next[kind] = rare;
    if (kinds.counts[kind] < common_from) rare += kinds.counts[kind];
  }
  if (rare < 2) return;
  std::vector<KindSlot> places(rare);
  for (uint32_t pack = 0; pack < packs.size(); ++pack) {
    for (uint32_t slot = packs.starts[pack]; slot < packs.starts[pack + 1]; ++slot) {
      const uint32_t kind = packs.slots[slot];
      if (kinds.counts[kind] < common_from) places[next[kind]++] = {kind, slot, pack};
    }
  }

  const size_t resources = kinds.resources;
  Amounts rooms = loads_of(kinds, packs);
  for (size_t i = 0; i < rooms.size(); ++i) rooms[i] = capacity[i % resources] - rooms[i];

  const auto try_swap = [&](KindSlot& a, KindSlot& b) {
    int64_t *room_a = &rooms[a.pack * resources], *room_b = &rooms[b.pack * resources];
    for (size_t r = 0; r < resources; ++r) {
      const int64_t gain = kinds.of(b.kind)[r] - kinds.of(a.kind)[r];
      if (gain > room_a[r] || -gain > room_b[r]) return;
    }
    kinds.add(a.kind, 1, room_a);
    kinds.add(b.kind, -1, room_a);
    kinds.add(b.kind, 1, room_b);
    kinds.add(a.kind, -1, room_b);
    std::swap(a.slot, b.slot);
    std::swap(a.pack, b.pack);
  };
  for (size_t round = 0; round < std::min(most_rounds, 1 + most_tries / rare); ++round) {
    const std::vector<uint32_t> offsets = shuffled_numbers(rare, key + round);
    const uint32_t most_distance = 4 << 2 * (round % 4);
    for (size_t i = 0; i < rare; ++i) {
      const size_t other = i + 1 + offsets[i] % most_distance;
      if (other < rare) try_swap(places[i], places[other]);
    }
  }
  for (const KindSlot& place : places) packs.slots[place.slot] = place.kind;
}

}  // namespace feedmill::packing
