// Checks records in full, and learns which features they hold, without building any column.
#pragma once

#include "tfrecord/example_parser.h"

namespace feedmill {

class ExampleSurvey {
 public:
  struct Position {
    int64_t record = -1;  // negative if there is none
    int64_t offset = 0;
  };

  // What the records held under one key. For a feature list, values are counted per step.
  struct KeyStats {
    int64_t rows = 0;  // in which it is not null
    int64_t fewest = INT64_MAX, most = 0;
    Position first[4];  // the first record with the key, then the first with each FeatureKind
    Position first_several;
  };

  // With `raw`, only the frames are checked.
  explicit ExampleSurvey(bool raw) : raw_(raw) {}

  // Adds up to `rows` records, of those that start before `limit`. `start` is where `buffer` lies
  // in its file. The record at which this stops is left out of the statistics.
  ReadProgress add(Span buffer, Position start, int64_t rows, size_t limit);

  const ExampleParser& parser() const { return parser_; }

  // By the key's index. A key that only a malformed record had may be missing, or never seen.
  std::vector<KeyStats> features, feature_lists;

 private:
  friend ExampleParser;

  struct Pending {
    uint32_t key;
    bool steps;
    LocatedFeature found;
    int64_t values;
  };

  void feature(uint32_t key, LocatedFeature found) { pending_.push_back({key, false, found, 0}); }
  void feature_list(uint32_t key, FeaturePlace steps) {
    pending_.push_back({key, true, {steps}, 0});
  }
  bool count_pending();
  void note_pending(Position here);

  bool raw_;
  ExampleParser parser_;
  std::vector<Pending> pending_;  // the entries of one record
  std::vector<int64_t> step_values_;
  std::vector<int64_t> last_offset_[2];  // by key: of the last record that had it
};

}  // namespace feedmill
