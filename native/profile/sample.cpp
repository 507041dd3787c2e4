#include "profile/sample.h"

namespace feedmill::profile {

int ValueSample::level() const {
  const uint64_t times_too_many = std::max<int64_t>(0, elsewhere_ + offered_ - 1) / most_;
  return times_too_many ? 64 - __builtin_clzll(times_too_many) : 0;
}

int ValueSample::pick(int count, Pick* picks) {
  // Each block starts at its own random offset, so that a periodic pattern in the data cannot alias
  // with the stride.
  constexpr int kBlock = 64;
  const uint64_t place = seed_ + offered_;
  offered_ += count;
  if (items_.size() > uint64_t(2 * most_)) downsample();
  const uint64_t stride = uint64_t{1} << level();
  int picked = 0;
  for (int start = 0; start < count; start += kBlock) {
    const uint64_t phase = mix64(place + start);
    const uint64_t size = std::min(kBlock, count - start);
    for (uint64_t i = phase & (stride - 1); i < size; i += stride) {
      picks[picked++] = {uint16_t(start + i), uint8_t(__builtin_ctzll((i ^ phase) | 1ull << 62))};
    }
  }
  return picked;
}

void ValueSample::downsample() {
  const unsigned least = level();
  size_t kept = 0, from = 0, to = 0;
  for (size_t first = 0; first < items_.size(); first += kChunk) {
    const Item* const items = &items_[first];
    const int count = std::min<size_t>(kChunk, items_.size() - first);
    size_t starts[kChunk];
    for (int i = 0; i < count && !heads_.empty(); from += items[i++].head_size()) starts[i] = from;
    const auto keep = [&](int i) {
      if (const size_t size = items[i].head_size()) {
        std::memmove(&heads_[to], &heads_[starts[i]], size);
        to += size;
      }
      items_[kept++] = items[i];
    };
    each_matching(count, [=](int i) { return items[i].level >= least; }, keep);
  }
  items_.resize(kept);
  heads_.resize(to);
}

void ValueSample::append(ValueSample&& later) {
  const int before = level();
  offered_ += later.offered_;
  // Downsampled early and grown only once, since with many columns fresh memory is the main cost.
  if (level() > before) downsample();
  if (items_.size() + later.items_.size() > uint64_t(most_ / 8)) items_.reserve(most_ * 5 / 4);
  items_.insert(items_.end(), later.items_.begin(), later.items_.end());
  heads_ += later.heads_;
  if (items_.size() > uint64_t(2 * most_)) downsample();
}

std::vector<ValueCount> ValueSample::counts() {
  downsample();
  std::vector<ValueCount> found;
  found.reserve(items_.size());
  const int shift = __builtin_clz(2 * items_.size() + 1);
  std::vector<uint32_t> slots(size_t{1} << (32 - shift));  // a place in `found`, from 1
  const char* head = heads_.data();
  for (const Item& item : items_) {
    size_t at = hash32(item.key) >> shift;
    while (slots[at] && found[slots[at] - 1].key != item.key) at = (at + 1) & (slots.size() - 1);
    if (!slots[at]) {
      found.push_back({item.key, 0, {head, item.head_size()}, item.size});
      slots[at] = found.size();
    }
    ++found[slots[at] - 1].count;
    head += item.head_size();
  }
  return found;
}

}  // namespace feedmill::profile
