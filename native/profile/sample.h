// One value of a column in every 2^level, at random. Which ones depends on their places alone, so
// a sample that was taken at a low level and thinned equals one that was taken at the higher level.
#pragma once

#include "profile/value_counter.h"

namespace feedmill::profile {

class Sample {
 public:
  // It keeps about `most` at most. `seed` differs for each array of a column, and the column has
  // at least `elsewhere` values in its other arrays.
  Sample(int64_t most, uint64_t seed, int64_t elsewhere)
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

  void append(Sample&& later);

  // Each distinct value, once every array has been appended.
  std::vector<Counted> counts();

 private:
  struct Pick {
    uint16_t place;
    uint8_t level;
  };

  struct Item {
    size_t head_size() const { return std::clamp<int64_t>(size, 0, Excerpt::kLongest); }

    int64_t key;
    int64_t size : 56;   // as in Counted
    uint64_t level : 8;  // the last that keeps it
  };

  int level() const;
  int pick(int count, Pick* picks);
  void thin();

  int64_t most_;
  uint64_t seed_;
  int64_t elsewhere_, offered_ = 0;
  std::vector<Item> items_;  // some may be below the level, until they are thinned
  std::string heads_;        // the items', one after another
};

}  // namespace feedmill::profile
