#include "packing/plan.h"

#include <algorithm>
#include <numeric>

#include "hashing/permutation.h"

namespace feedmill::packing {
namespace {

// Keeps the uses of one key apart, with room between them for a key to each kind.
constexpr uint64_t key_stride = uint64_t{1} << 32;

// Samples of no size would all fit the first pack, so they are dealt round instead.
Packs with_weightless(const Packs& packs, size_t weightless) {
  Packs dealt;
  const size_t count = std::max<size_t>(1, packs.size());
  for (size_t pack = 0; pack < count; ++pack) {
    dealt.slots.insert(dealt.slots.end(), (weightless + pack) / count, 0);
    if (packs.size()) {
      dealt.append(packs, pack);
    } else {
      dealt.close();
    }
  }
  return dealt;
}

Packs pack_kinds(const Kinds& kinds, const Request& request) {
  const Amounts& capacity = request.capacity;
  Kinds ordinary = kinds;
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    if (!kinds.fits(kind, capacity.data())) ordinary.counts[kind] = 0;
  }
  const bool has_weightless = request.samples && kinds.fits(0, Amounts(kinds.resources).data());
  if (has_weightless) ordinary.counts[0] = 0;

  Packs packs = fill_packs(ordinary, capacity, request.count_key);
  if (kinds.resources == 1) keep_up_with_best_fit(ordinary, capacity[0], packs);
  mix_packs(ordinary, capacity, request.order_key + key_stride, packs);

  if (has_weightless) packs = with_weightless(packs, kinds.counts[0]);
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
void deal_samples(const Kinds& kinds, const std::vector<uint32_t>& kind_of, uint64_t key,
                  std::vector<uint32_t>& slots) {
  std::vector<uint32_t> next(kinds.counts.size()), by_kind(kind_of.size()), dealt(kind_of.size());
  std::exclusive_scan(kinds.counts.begin(), kinds.counts.end(), next.begin(), uint32_t{0});
  for (size_t sample = 0; sample < kind_of.size(); ++sample) {
    by_kind[next[kind_of[sample]]++] = sample;
  }
  for (size_t kind = 0; kind < next.size(); ++kind) {
    const uint32_t count = kinds.counts[kind], first = next[kind] -= count;
    fill_permutation(key + kind, &dealt[first], count);
    for (uint32_t i = first; i < first + count; ++i) dealt[i] = by_kind[first + dealt[i]];
  }
  for (uint32_t& slot : slots) slot = dealt[next[slot]++];
}

}  // namespace

Plan make_plan(const Request& request) {
  std::vector<uint32_t> kind_of;
  Plan plan{find_kinds(request, kind_of), {}, {}};
  const Kinds& kinds = plan.kinds;
  {
    Packs packs = pack_kinds(kinds, request);
    const size_t ranks = request.ranks, least = std::max(packs.size(), request.least_packs);
    const size_t wanted = request.whole_steps ? (least + ranks - 1) / ranks * ranks : least;
    split_packs(kinds, request.capacity, wanted, packs);
    plan.packs = in_order(packs, schedule_packs(kinds, packs, ranks, request.order_key));
  }
  plan.loads = loads_of(kinds, plan.packs);
  deal_samples(kinds, kind_of, request.order_key + 2 * key_stride, plan.packs.slots);
  if (request.homes) part_pairs(kind_of, request.capacity, request.homes, plan);
  return plan;
}

Amounts loads_of(const Kinds& kinds, const Packs& packs) {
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
