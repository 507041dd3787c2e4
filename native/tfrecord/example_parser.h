// Finds where the values of each feature lie in an Example or a SequenceExample, without decoding
// them. example_encoder.cpp lists the messages. An Example is a SequenceExample's first field.
#pragma once

#include <vector>

#include "tfrecord/frame_reader.h"
#include "tfrecord/key_table.h"
#include "tfrecord/wire_reader.h"

namespace feedmill {

// Where a feature's values lie. A "chunk" is one byte string, or a run of packed numbers. Usually
// this is one chunk's offset and size. With kMany set, it is a range of the parser's `chunks_`.
struct FeaturePlace {
  static constexpr uint32_t kMany = 1u << 31;

  uint32_t at = 0;
  uint32_t size = 0;

  // No chunk starts at 0, where a frame's header is.
  bool present() const { return (at | size) != 0; }
  bool many() const { return size & kMany; }
  uint32_t count() const { return size & ~kMany; }
};

struct LocatedFeature {
  FeaturePlace place;
  FeatureKind kind = FeatureKind::none;
};

class ExampleParser {
 public:
  // Sets the buffer that holds the frames. This invalidates the places found so far.
  void reset(const uint8_t* base);

  // Calls sink.feature(key, LocatedFeature) and sink.feature_list(key, FeaturePlace), the latter
  // with a range of `steps`. A key may come twice, and then the last call counts.
  template <typename Sink>
  Stop parse(Span record, Sink& sink) {
    WireReader fields(record);
    while (fields.next()) {
      Stop stop = Stop::enough;
      if (fields.tag == tag_of(1, kDelimited)) {
        stop = parse_features(fields.value, sink);
      } else if (fields.tag == tag_of(2, kDelimited)) {
        stop = parse_feature_lists(fields.value, sink);
      } else {
        saw_unknown_field = true;
      }
      if (stop != Stop::enough) return stop;
    }
    return fields.well_formed() ? Stop::enough : Stop::malformed;
  }

  template <typename Take>
  void each_chunk(FeaturePlace place, Take take) const {
    if (!place.many()) return take(Span{base_ + place.at, place.size});
    for (uint32_t i = place.at; i < place.at + place.count(); ++i) {
      take(Span{base_ + chunks_[i].at, chunks_[i].size});
    }
  }

  // How many values a feature holds, or -1 if its numbers are malformed.
  int64_t count_values(LocatedFeature feature) const;

  KeyTable features, feature_lists;
  std::vector<LocatedFeature> steps;
  bool saw_unknown_field = false;

 private:
  struct MapEntry {
    Stop stop;
    FeatureKey* key;  // null for a field that is not a map entry
    LocatedFeature value;
    const uint8_t* end;
  };

  template <typename Sink>
  Stop parse_features(Span map, Sink& sink) {
    const uint8_t* const base = base_;
    const uint8_t* const end = map.data + map.size;
    FeatureKey* previous = features.start();
    for (const uint8_t* at = map.data; at != end;) {
      const uint64_t size = at[1];
      if (size < 0x80 && size + 2 <= static_cast<uint64_t>(end - at)) {
        FeatureKey* key = previous->next;
        int n = key->match(at, size);
        // A null feature is left out of its record, so try the next few keys too.
        for (int tries = 0; n < 0 && tries < 3; ++tries) n = (key = key->next)->match(at, size);
        if (n >= 0) {
          at += size + 2;
          sink.feature(key->index, {{uint32_t(at - n - base), uint32_t(n)}, key->kind});
          previous = key;
          continue;
        }
      }
      const MapEntry entry = parse_entry({at, static_cast<size_t>(end - at)}, previous, false);
      if (entry.stop != Stop::enough) return entry.stop;
      if (entry.key) sink.feature((previous = entry.key)->index, entry.value);
      at = entry.end;
    }
    return Stop::enough;
  }

  template <typename Sink>
  Stop parse_feature_lists(Span map, Sink& sink) {
    const uint8_t* const end = map.data + map.size;
    FeatureKey* previous = feature_lists.start();
    for (const uint8_t* at = map.data; at != end;) {
      const MapEntry entry = parse_entry({at, static_cast<size_t>(end - at)}, previous, true);
      if (entry.stop != Stop::enough) return entry.stop;
      if (entry.key) sink.feature_list((previous = entry.key)->index, entry.value.place);
      at = entry.end;
    }
    return Stop::enough;
  }

  // The slow path: parses the first field of the rest of a map, in any valid encoding.
  MapEntry parse_entry(Span rest, FeatureKey* previous, bool of_steps);
  bool merge_feature(Span feature, LocatedFeature& into);
  bool merge_steps(Span feature_list);
  void add_chunk(Span chunk, FeaturePlace& to);

  const uint8_t* base_ = nullptr;
  std::vector<FeaturePlace> chunks_;
};

}  // namespace feedmill
