// Finds where the values of each feature lie in an Example or a SequenceExample, without decoding
// them. example_encoder.cpp lists the messages. An Example is a SequenceExample's first field.
#pragma once

#include <vector>

#include "tfrecord/frame_reader.h"
#include "tfrecord/key_table.h"
#include "tfrecord/wire_reader.h"

namespace feedmill {

// Where a feature's values lie. A "chunk" is one byte string, or a run of packed numbers.
// Mostly this is one chunk of the buffer. With kMany set, it is a range of the parser's `chunks`.
struct Place {
  static constexpr uint32_t kMany = 1u << 31;

  uint32_t at = 0;
  uint32_t size = 0;

  // No chunk starts at 0, where a frame's header is.
  bool present() const { return (at | size) != 0; }
  bool many() const { return size & kMany; }
  uint32_t count() const { return size & ~kMany; }
};

struct Located {
  Place place;
  FeatureKind kind = FeatureKind::none;
};

class ExampleParser {
 public:
  // The buffer that holds the frames. Places found so far lose their meaning.
  void reset(const uint8_t* base);

  // Calls sink.feature(key, Located) and sink.feature_list(key, Place), the latter with a range of
  // `steps`. A key may come twice, and then the last call counts.
  template <typename Sink>
  Stop parse(Span record, Sink& sink) {
    Fields fields(record);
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
    return fields.sound() ? Stop::enough : Stop::malformed;
  }

  template <typename Take>
  void each_chunk(Place place, Take take) const {
    if (!place.many()) return take(Span{base_ + place.at, place.size});
    for (uint32_t i = place.at; i < place.at + place.count(); ++i) {
      take(Span{base_ + chunks_[i].at, chunks_[i].size});
    }
  }

  // How many values a feature holds, or -1 if its numbers are malformed.
  int64_t count_values(Located feature) const;

  KeyTable features, feature_lists;
  std::vector<Located> steps;
  bool saw_unknown_field = false;

 private:
  struct Entry {
    Stop stop;
    Key* key;  // null for a field that is no entry
    Located value;
    const uint8_t* end;
  };

  template <typename Sink>
  Stop parse_features(Span map, Sink& sink) {
    const uint8_t* const base = base_;
    const uint8_t* const end = map.data + map.size;
    Key* previous = features.start();
    for (const uint8_t* at = map.data; at != end;) {
      const uint64_t size = at[1];
      if (size < 0x80 && size + 2 <= static_cast<uint64_t>(end - at)) {
        Key* key = previous->next;
        int n = key->match(at, size);
        // A null leaves its key out.
        for (int tries = 0; n < 0 && tries < 3; ++tries) n = (key = key->next)->match(at, size);
        if (n >= 0) {
          at += size + 2;
          sink.feature(key->index, {{uint32_t(at - n - base), uint32_t(n)}, key->kind});
          previous = key;
          continue;
        }
      }
      const Entry entry = parse_entry({at, static_cast<size_t>(end - at)}, previous, false);
      if (entry.stop != Stop::enough) return entry.stop;
      if (entry.key) sink.feature((previous = entry.key)->index, entry.value);
      at = entry.end;
    }
    return Stop::enough;
  }

  template <typename Sink>
  Stop parse_feature_lists(Span map, Sink& sink) {
    const uint8_t* const end = map.data + map.size;
    Key* previous = feature_lists.start();
    for (const uint8_t* at = map.data; at != end;) {
      const Entry entry = parse_entry({at, static_cast<size_t>(end - at)}, previous, true);
      if (entry.stop != Stop::enough) return entry.stop;
      if (entry.key) sink.feature_list((previous = entry.key)->index, entry.value.place);
      at = entry.end;
    }
    return Stop::enough;
  }

  // The first field of what is left of a map, however it is spelled.
  Entry parse_entry(Span rest, Key* previous, bool of_steps);
  bool merge_feature(Span feature, Located& into);
  bool merge_steps(Span feature_list);
  void add_chunk(Span chunk, Place& to);

  const uint8_t* base_ = nullptr;
  std::vector<Place> chunks_;
};

}  // namespace feedmill
