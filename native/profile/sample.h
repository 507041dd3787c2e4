// A random sample of one in every 2^level of a column's values. Which ones depends only on their
// positions, so downsampling from a lower level gives the same sample as starting at a higher one.
#pragma once

#include "profile/value_counter.h"

namespace feedmill::profile {

class ValueSample {
 public:
  // It keeps up to about `most` values. `seed` differs for each array of a column, and the column
  // has at least `elsewhere` values in its other arrays.
  ValueSample(int64_t most, uint64_t seed, int64_t elsewhere)
      : most_(most), seed_(seed), elsewhere_(elsewhere) {}

  // Offers the array's next `count` numbers.
  template <typename Key>
  void take(int count, Key key) {
    Pick picks[kChunk];
    const int picked = pick(count, picks);
    for (int i = 0; i < picked; ++i) items_.push_back({key(picks[i].place), -1, picks[i].level});
  }

  // The same for strings. `text(i)` gives a string_view.
  template <typename Key, typename Text>
  void take(int count, Key key, Text text) {
    Pick picks[kChunk];
    for (int i = 0, picked = pick(count, picks); i < picked; ++i) {
      const std::string_view view = text(picks[i].place);
      items_.push_back({key(picks[i].place), static_cast<int64_t>(view.size()), picks[i].level});
      heads_.append(view.substr(0, Excerpt::kLongest));
    }
  }

  void append(ValueSample&& later);

  // Each distinct value, once every array has been appended.
  std::vector<ValueCount> counts();

 private:
  struct Pick {
    uint16_t place;
    uint8_t level;
  };

  struct Item {
    size_t head_size() const { return std::clamp<int64_t>(size, 0, Excerpt::kLongest); }

    int64_t key;
    int64_t size : 56;   // as in ValueCount
    uint64_t level : 8;  // the highest level that keeps it
  };

  int level() const;
  int pick(int count, Pick* picks);
  void downsample();

  int64_t most_;
  uint64_t seed_;
  int64_t elsewhere_, offered_ = 0;
  std::vector<Item> items_;  // some may be below the level, until the next `downsample`
  std::string heads_;        // the items' first bytes, one after another
};

}  // namespace feedmill::profile
