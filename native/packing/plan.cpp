#include "packing/plan.h"

#include <algorithm>
#include <numeric>

#include "hashing/permutation.h"

namespace feedmill::packing {
namespace {

// Separates the keys that are derived from one key, with room between them for a key per kind.
constexpr uint64_t key_stride = uint64_t{1} << 32;

// Samples of size zero would all fit the first pack, so they are spread evenly instead.
Packs with_empty_samples(const Packs& packs, size_t empty_samples) {
  Packs spread;
  const size_t count = std::max<size_t>(1, packs.size());
  for (size_t pack = 0; pack < count; ++pack) {
    spread.slots.insert(spread.slots.end(), (empty_samples + pack) / count, 0);
    if (packs.size()) {
      spread.append(packs, pack);
    } else {
      spread.close();
    }
  }
  return spread;
}

Packs pack_kinds(const SampleKinds& kinds, const PackRequest& request) {
  const Amounts& capacity = request.capacity;
  SampleKinds ordinary = kinds;
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    if (!kinds.fits(kind, capacity.data())) ordinary.counts[kind] = 0;
  }
  const bool has_empty_samples = request.samples && kinds.fits(0, Amounts(kinds.resources).data());
  if (has_empty_samples) ordinary.counts[0] = 0;

  Packs packs = fill_packs(ordinary, capacity, request.count_key);
  if (kinds.resources == 1) use_best_fit_if_fewer_packs(ordinary, capacity[0], packs);
  if (kinds.resources == 2 && request.may_use_patterns) {
    use_patterns_if_fewer_packs(ordinary, capacity, request.count_key + key_stride, packs);
  }
  mix_packs(ordinary, capacity, request.order_key + key_stride, packs);

  if (has_empty_samples) packs = with_empty_samples(packs, kinds.counts[0]);
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    if (kinds.fits(kind, capacity.data())) continue;
    for (uint32_t i = 0; i < kinds.counts[kind]; ++i) {
      packs.slots.push_back(kind);
      packs.close();
    }
  }
  return packs;
}

Packs in_order(const Packs& packs, const std::vector<uint32_t>& order) {
  constexpr size_t ahead = 16;
  Packs ordered;
  ordered.slots.reserve(packs.slots.size());
  ordered.starts.reserve(packs.starts.size());
  for (size_t i = 0; i < order.size(); ++i) {
    if (i + 2 * ahead < order.size()) {
      __builtin_prefetch(&packs.starts[order[i + 2 * ahead]]);
      __builtin_prefetch(&packs.slots[packs.starts[order[i + ahead]]]);
    }
    ordered.append(packs, order[i]);
  }
  return ordered;
}

// Gives each slot a random sample of its kind.
void assign_samples(const SampleKinds& kinds, const std::vector<uint32_t>& kind_of, uint64_t key,
                    std::vector<uint32_t>& slots) {
  std::vector<uint32_t> next(kinds.counts.size()), by_kind(kind_of.size()),
      assigned(kind_of.size());
  std::exclusive_scan(kinds.counts.begin(), kinds.counts.end(), next.begin(), uint32_t{0});
  for (size_t sample = 0; sample < kind_of.size(); ++sample) {
    by_kind[next[kind_of[sample]]++] = sample;
  }
  for (size_t kind = 0; kind < next.size(); ++kind) {
    const uint32_t count = kinds.counts[kind], first = next[kind] -= count;
    fill_permutation(key + kind, &assigned[first], count);
    for (uint32_t i = first; i < first + count; ++i) assigned[i] = by_kind[first + assigned[i]];
  }
  for (uint32_t& slot : slots) slot = assigned[next[slot]++];
}

}  // namespace

PackPlan make_plan(const PackRequest& request) {
  std::vector<uint32_t> kind_of;
  PackPlan plan{find_kinds(request, kind_of), {}, {}};
  const SampleKinds& kinds = plan.kinds;
  {
    Packs packs = pack_kinds(kinds, request);
    const size_t ranks = request.ranks, least = std::max(packs.size(), request.least_packs);
    const size_t wanted = request.whole_steps ? (least + ranks - 1) / ranks * ranks : least;
    split_packs(kinds, request.capacity, wanted, packs);
    plan.packs = in_order(packs, schedule_packs(kinds, packs, ranks, request.order_key));
  }
  plan.loads = loads_of(kinds, plan.packs);
  assign_samples(kinds, kind_of, request.order_key + 2 * key_stride, plan.packs.slots);
  if (request.previous_packs) {
    separate_pairs(kind_of, request.capacity, request.previous_packs, plan);
  }
  return plan;
}

Amounts loads_of(const SampleKinds& kinds, const Packs& packs) {
  Amounts loads(packs.size() * kinds.resources);
  for (size_t pack = 0; pack < packs.size(); ++pack) {
    for (size_t slot = packs.starts[pack]; slot < packs.starts[pack + 1]; ++slot) {
      kinds.add(packs.slots[slot], 1, &loads[pack * kinds.resources]);
    }
  }
  return loads;
}

std::vector<uint32_t> shuffled_numbers(size_t count, uint64_t key) {
  std::vector<uint32_t> numbers(count);
  fill_permutation(key, numbers.data(), count);
  return numbers;
}

}  // namespace feedmill::packing
