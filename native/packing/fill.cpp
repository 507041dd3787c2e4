#include <algorithm>

#include "packing/plan.h"
#include "packing/unpacked_samples.h"

namespace feedmill::packing {
namespace {

constexpr int64_t whole = 1 << 16;
constexpr int pairs_tried = 8;
// Samples go in at random while there is room for this many quarters of an average one.
constexpr int quarters_in_reserve = 11;

// Fills one pack at a time: the largest sample left, random ones, then the closest fit.
class Filler {
 public:
  Filler(const Kinds& kinds, const Amounts& capacity, uint64_t key)
      : kinds_(kinds),
        capacity_(capacity),
        stock_(kinds, key),
        prices_(capacity.size()),
        reserve_(capacity.size()),
        need_(capacity.size()) {}

  Packs run() && {
    packs_.slots.reserve(stock_.samples());
    for (const auto& [value, kind] : largest_first()) {
      while (stock_.has(kind)) {
        appraise();
        room_ = capacity_;
        put(kind);
        while (stock_.samples() && ((is_roomy() && put_drawn()) || put_closest())) {
        }
        packs_.close();
      }
    }
    return std::move(packs_);
  }

 private:
  std::vector<std::pair<int64_t, uint32_t>> largest_first() {
    std::vector<std::pair<int64_t, uint32_t>> order;
    if (stock_.samples()) appraise();
    for (uint32_t kind = 0; kind < kinds_.counts.size(); ++kind) {
      if (stock_.has(kind)) order.emplace_back(value_of(kinds_.of(kind), prices_), kind);
    }
    std::sort(order.rbegin(), order.rend());
    return order;
  }

  // Room is dear in the resource that needs the most packs yet, and far cheaper in the others.
  void appraise() {
    int64_t greatest = 1;
    for (size_t r = 0; r < need_.size(); ++r) {
      const int64_t demand = stock_.demand()[r];
      need_[r] = (__int128_t{demand} << 10) / capacity_[r];
      greatest = std::max(greatest, need_[r]);
      reserve_[r] = __int128_t{demand} * quarters_in_reserve / (4 * stock_.samples());
    }
    slack_ = 0;
    for (size_t r = 0; r < need_.size(); ++r) {
      need_[r] = need_[r] * whole / greatest;
      const int64_t squared = need_[r] * need_[r] / whole;
      prices_[r] = ((squared * squared / whole + 1) << 36) / capacity_[r];
      slack_ += capacity_[r] * (whole - need_[r]) / whole * prices_[r];
    }
  }

  bool is_roomy() const {
    for (size_t r = 0; r < room_.size(); ++r) {
      if (room_[r] < reserve_[r]) return false;
    }
    return true;
  }

  // How far `kind` would leave the pack from using its resources in the ratio of their demand.
  int64_t lopsidedness(uint32_t kind) const {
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
    uint32_t kind = stock_.draw();
    if (room_.size() > 1) {
      const uint32_t other = stock_.draw();
      if (lopsidedness(other) < lopsidedness(kind)) kind = other;
    }
    if (!kinds_.fits(kind, room_.data())) return false;
    put(kind);
    return true;
  }

  // Puts the best single sample, or a pair that is better.
  bool put_closest() {
    Stock::Fit best = stock_.best_fit(room_, prices_, -1);
    if (best.kind == Stock::none) return false;
    uint32_t partner = Stock::none;
    int64_t full = 0;
    for (size_t r = 0; r < room_.size(); ++r) full += room_[r] * prices_[r];
    // A pair spends small samples, which later packs need, so it must gain more than the slack.
    best.value += slack_;
    for (int i = 0; i < pairs_tried && best.value < full; ++i) {
      const uint32_t first = stock_.draw();
      if (!kinds_.fits(first, room_.data())) continue;
      const int64_t value = value_of(kinds_.of(first), prices_);
      kinds_.add(first, -1, room_.data());
      const Stock::Fit second = stock_.best_fit(room_, prices_, best.value - value, first);
      kinds_.add(first, 1, room_.data());
      if (second.kind == Stock::none) continue;
      best = {first, value + second.value};
      partner = second.kind;
    }
    put(best.kind);
    if (partner != Stock::none) put(partner);
    return true;
  }

  void put(uint32_t kind) {
    stock_.take(kind);
    kinds_.add(kind, -1, room_.data());
    packs_.slots.push_back(kind);
  }

  const Kinds& kinds_;
  const Amounts& capacity_;
  Stock stock_;
  Amounts room_, prices_, reserve_;
  Amounts need_;       // Of packs for each resource, where the greatest is `whole`.
  int64_t slack_ = 0;  // The worth of the room that an average pack is bound to leave empty.
  Packs packs_;
};

}  // namespace

Packs fill_packs(const Kinds& kinds, const Amounts& capacity, uint64_t key) {
  return Filler(kinds, capacity, key).run();
}

}  // namespace feedmill::packing
