#include "packing/unpacked_samples.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>

namespace feedmill::packing {
namespace {

// A search looks at every shelf, so these bound its time.
constexpr size_t most_shelves = 32;
constexpr int most_misses = 4;

// The stocked kinds by shelf. Where too many differ, sizes are rounded until few enough do.
std::map<Amounts, std::vector<uint32_t>> sort_onto_shelves(const Kinds& kinds) {
  const size_t coarse = kinds.resources - 1;
  Amounts largest(coarse), grain(coarse, 1), label(coarse);
  for (uint32_t kind = 0; kind < kinds.counts.size(); ++kind) {
    for (size_t r = 0; r < coarse && kinds.counts[kind]; ++r) {
      largest[r] = std::max<int64_t>(largest[r], kinds.of(kind)[r]);
    }
  }
  while (true) {
    std::map<Amounts, std::vector<uint32_t>> shelves;
    for (uint32_t kind = 0; kind < kinds.counts.size() && shelves.size() <= most_shelves; ++kind) {
      if (!kinds.counts[kind]) continue;
      for (size_t r = 0; r < coarse; ++r) label[r] = kinds.of(kind)[r] / grain[r];
      shelves[label].push_back(kind);
    }
    if (shelves.size() <= most_shelves) return shelves;
    size_t finest = 0;
    for (size_t r = 1; r < coarse; ++r) {
      if (largest[r] / grain[r] > largest[finest] / grain[finest]) finest = r;
    }
    grain[finest] = std::max(2 * grain[finest], largest[finest] / (4 * int64_t{most_shelves}));
  }
}

}  // namespace

Stock::Stock(const Kinds& kinds, uint64_t key)
    : kinds_(kinds), demand_(kinds.resources), left_(kinds.counts), owed_(left_.size()) {
  for (const uint32_t count : left_) samples_ += count;
  std::vector<uint32_t> sorted;
  sorted.reserve(samples_);
  for (uint32_t kind = 0; kind < left_.size(); ++kind) {
    kinds.add(kind, left_[kind], demand_.data());
    sorted.insert(sorted.end(), left_[kind], kind);
  }
  deck_ = shuffled_numbers(samples_, key);
  for (uint32_t& card : deck_) card = sorted[card];
  build_shelves();
}

void Stock::build_shelves() {
  const size_t last = kinds_.resources - 1;
  kind_at_ = {none};
  length_at_ = {0};
  entry_of_.resize(left_.size());
  for (auto& [label, members] : sort_onto_shelves(kinds_)) {
    std::sort(members.begin(), members.end(), [&](uint32_t a, uint32_t b) {
      return std::tie(kinds_.of(a)[last], a) < std::tie(kinds_.of(b)[last], b);
    });
    Shelf shelf{uint32_t(kind_at_.size()), uint32_t(kind_at_.size() + members.size()),
                Amounts(last + 1, INT64_MAX), Amounts(last + 1)};
    for (const uint32_t kind : members) {
      for (size_t r = 0; r <= last; ++r) {
        shelf.least[r] = std::min<int64_t>(shelf.least[r], kinds_.of(kind)[r]);
        shelf.most[r] = std::max<int64_t>(shelf.most[r], kinds_.of(kind)[r]);
      }
      entry_of_[kind] = kind_at_.size();
      kind_at_.push_back(kind);
      length_at_.push_back(kinds_.of(kind)[last]);
    }
    shelves_.push_back(shelf);
  }
  // The largest first, so that a search can pass over most of the others.
  std::reverse(shelves_.begin(), shelves_.end());
  skip_.resize(kind_at_.size());
  std::iota(skip_.begin(), skip_.end(), 0);
}

void Stock::take(uint32_t kind) {
  --samples_;
  ++owed_[kind];
  kinds_.add(kind, -1, demand_.data());
  if (--left_[kind] == 0) --skip_[entry_of_[kind]];
}

uint32_t Stock::draw() {
  while (true) {
    if (read_ == deck_.size()) {
      deck_.resize(kept_);
      read_ = kept_ = 0;
    }
    const uint32_t kind = deck_[read_++];
    if (!owed_[kind]) return deck_[kept_++] = kind;
    --owed_[kind];
  }
}

uint32_t Stock::stocked_from(uint32_t entry) {
  while (skip_[entry] != entry) entry = skip_[entry] = skip_[skip_[entry]];
  return entry;
}

Stock::Fit Stock::best_fit(const Amounts& room, const Amounts& prices, int64_t to_beat,
                           uint32_t spoken_for) {
  Fit best{none, to_beat};
  for (const Shelf& shelf : shelves_) {
    int64_t at_most = 0;
    size_t r = 0;
    for (; r < room.size() && shelf.least[r] <= room[r]; ++r) {
      at_most += std::min(shelf.most[r], room[r]) * prices[r];
    }
    if (r < room.size() || at_most <= best.value) continue;

    uint32_t entry = shelf.end - 1;
    if (room.back() < shelf.most.back()) {
      // A binary search with no branch to mispredict.
      entry = shelf.first;
      for (uint32_t span = shelf.end - shelf.first; span > 1; span -= span / 2) {
        entry += length_at_[entry + span / 2] <= room.back() ? span / 2 : 0;
      }
    }
    for (int misses = 0; misses < most_misses; ++misses, --entry) {
      if ((entry = stocked_from(entry)) < shelf.first) break;
      const uint32_t kind = kind_at_[entry];
      if ((kind == spoken_for && left_[kind] == 1) || !kinds_.fits(kind, room.data())) continue;
      const int64_t value = value_of(kinds_.of(kind), prices);
      if (value > best.value) best = {kind, value};
      break;
    }
  }
  return best;
}

}  // namespace feedmill::packing
