#include <algorithm>

#include "packing/plan.h"
#include "packing/unpacked_samples.h"

namespace feedmill::packing {
namespace {

constexpr int64_t full_scale = 1 << 16;
constexpr int pairs_tried = 8;
// Samples are added at random while there is room for this many quarters of an average sample.
constexpr int quarters_in_reserve = 11;

// Fills one pack at a time: the largest sample left, random ones, then the closest fit.
class PackFiller {
 public:
  PackFiller(const SampleKinds& kinds, const Amounts& capacity, uint64_t key)
      : kinds_(kinds),
        capacity_(capacity),
        unpacked_(kinds, key),
        prices_(capacity.size()),
        reserve_(capacity.size()),
        need_(capacity.size()) {}

  Packs run() && {
    packs_.slots.reserve(unpacked_.samples());
    for (const auto& [value, kind] : largest_first()) {
      while (unpacked_.has(kind)) {
        update_prices();
        room_ = capacity_;
        put(kind);
        while (unpacked_.samples() && ((has_reserve_left() && put_drawn()) || put_closest())) {
        }
        packs_.close();
      }
    }
    return std::move(packs_);
  }

 private:
  std::vector<std::pair<int64_t, uint32_t>> largest_first() {
    std::vector<std::pair<int64_t, uint32_t>> order;
    if (unpacked_.samples()) update_prices();
    for (uint32_t kind = 0; kind < kinds_.counts.size(); ++kind) {
      if (unpacked_.has(kind)) order.emplace_back(value_of(kinds_.of(kind), prices_), kind);
    }
    std::sort(order.rbegin(), order.rend());
    return order;
  }

  // Prices weigh the resources against each other: the one whose unpacked samples need the most
  // packs costs far more than the others.
  void update_prices() {
    int64_t greatest = 1;
    for (size_t r = 0; r < need_.size(); ++r) {
      const int64_t demand = unpacked_.demand()[r];
      need_[r] = (__int128_t{demand} << 10) / capacity_[r];
      greatest = std::max(greatest, need_[r]);
      reserve_[r] = __int128_t{demand} * quarters_in_reserve / (4 * unpacked_.samples());
    }
    slack_ = 0;
    for (size_t r = 0; r < need_.size(); ++r) {
      need_[r] = need_[r] * full_scale / greatest;
      const int64_t squared = need_[r] * need_[r] / full_scale;
      prices_[r] = ((squared * squared / full_scale + 1) << 36) / capacity_[r];
      slack_ += capacity_[r] * (full_scale - need_[r]) / full_scale * prices_[r];
    }
  }

  bool has_reserve_left() const {
    for (size_t r = 0; r < room_.size(); ++r) {
      if (room_[r] < reserve_[r]) return false;
    }
    return true;
  }

  // How far `kind` would leave the pack from using its resources in the ratio of their demand.
  int64_t imbalance(uint32_t kind) const {
    if (!kinds_.fits(kind, room_.data())) return INT64_MAX;
    int64_t least = INT64_MAX, most = 0;
    for (size_t r = 0; r < room_.size(); ++r) {
      if (!need_[r]) continue;
      const int64_t used = capacity_[r] - room_[r] + kinds_.of(kind)[r];
      const int64_t progress = (used << 31) / capacity_[r] / need_[r];
      least = std::min(least, progress);
      most = std::max(most, progress);
    }
    return most - least;
  }

  bool put_drawn() {
    uint32_t kind = unpacked_.draw();
    if (room_.size() > 1) {
      const uint32_t other = unpacked_.draw();
      if (imbalance(other) < imbalance(kind)) kind = other;
    }
    if (!kinds_.fits(kind, room_.data())) return false;
    put(kind);
    return true;
  }

  // Puts the best single sample, or a pair that is better.
  bool put_closest() {
    UnpackedSamples::Fit best = unpacked_.best_fit(room_, prices_, -1);
    if (best.kind == UnpackedSamples::none) return false;
    uint32_t partner = UnpackedSamples::none;
    int64_t full = 0;
    for (size_t r = 0; r < room_.size(); ++r) full += room_[r] * prices_[r];
    // A pair uses up small samples, which later packs need, so it must gain more than the slack.
    best.value += slack_;
    for (int i = 0; i < pairs_tried && best.value < full; ++i) {
      const uint32_t first = unpacked_.draw();
      if (!kinds_.fits(first, room_.data())) continue;
      const int64_t value = value_of(kinds_.of(first), prices_);
      kinds_.add(first, -1, room_.data());
      const UnpackedSamples::Fit second =
          unpacked_.best_fit(room_, prices_, best.value - value, first);
      kinds_.add(first, 1, room_.data());
      if (second.kind == UnpackedSamples::none) continue;
      best = {first, value + second.value};
      partner = second.kind;
    }
    put(best.kind);
    if (partner != UnpackedSamples::none) put(partner);
    return true;
  }

  void put(uint32_t kind) {
    unpacked_.take(kind);
    kinds_.add(kind, -1, room_.data());
    packs_.slots.push_back(kind);
  }

  const SampleKinds& kinds_;
  const Amounts& capacity_;
  UnpackedSamples unpacked_;
  Amounts room_, prices_, reserve_;
  Amounts need_;  // Packs still needed for each resource, scaled so that the most is `full_scale`.
  int64_t slack_ = 0;  // The price of the room that an average pack must leave empty.
  Packs packs_;
};

}  // namespace

Packs fill_packs(const SampleKinds& kinds, const Amounts& capacity, uint64_t key) {
  return PackFiller(kinds, capacity, key).run();
}

}  // namespace feedmill::packing
