#include "tfrecord/example_parser.h"

#include "tfrecord/varint_reader.h"

namespace feedmill {

void ExampleParser::reset(const uint8_t* base) {
  base_ = base;
  chunks_.clear();
  steps.clear();
}

int64_t ExampleParser::count_values(LocatedFeature feature) const {
  if (feature.kind == FeatureKind::none) return 0;
  if (feature.kind == FeatureKind::bytes) return feature.place.many() ? feature.place.count() : 1;
  int64_t total = 0;
  bool well_formed = true;
  each_chunk(feature.place, [&](Span chunk) {
    const int64_t floats = chunk.size % sizeof(float) ? -1 : int64_t(chunk.size / sizeof(float));
    const int64_t count = feature.kind == FeatureKind::int64 ? count_varints(chunk) : floats;
    well_formed &= count >= 0;
    total += count;
  });
  return well_formed ? total : -1;
}

ExampleParser::MapEntry ExampleParser::parse_entry(Span rest, FeatureKey* previous, bool of_steps) {
  constexpr MapEntry kMalformed{Stop::malformed, nullptr, {}, nullptr};
  WireReader map(rest);
  if (!map.next()) return kMalformed;
  if (map.tag != tag_of(1, kDelimited)) {
    saw_unknown_field = true;
    return {Stop::enough, nullptr, {}, map.position()};
  }

  const uint32_t first_step = steps.size();
  std::string_view name = "";
  LocatedFeature value;
  WireReader fields(map.value);
  while (fields.next()) {
    if (fields.tag == tag_of(1, kDelimited)) {
      name = {reinterpret_cast<const char*>(fields.value.data), fields.value.size};
    } else if (fields.tag == tag_of(2, kDelimited)) {
      if (!(of_steps ? merge_steps(fields.value) : merge_feature(fields.value, value))) {
        return kMalformed;
      }
    } else {
      saw_unknown_field = true;
    }
  }
  if (!fields.well_formed()) return kMalformed;

  FeatureKey* const key = (of_steps ? feature_lists : features).find(name, previous);
  if (!key) return {Stop::too_many_keys, nullptr, {}, nullptr};
  key->expect(value.kind);
  if (of_steps)
    value.place = {first_step, FeaturePlace::kMany | uint32_t(steps.size() - first_step)};
  return {Stop::enough, key, value, map.position()};
}

bool ExampleParser::merge_steps(Span feature_list) {
  WireReader fields(feature_list);
  while (fields.next()) {
    if (fields.tag != tag_of(1, kDelimited)) continue;
    LocatedFeature step;
    if (!merge_feature(fields.value, step)) return false;
    steps.push_back(step);
  }
  return fields.well_formed();
}

// As protocol buffers merge: a list of the same kind adds values, and one of another replaces them.
bool ExampleParser::merge_feature(Span feature, LocatedFeature& into) {
  WireReader lists(feature);
  while (lists.next()) {
    if ((lists.tag & 7) != kDelimited || lists.tag >> 3 > 3) {
      saw_unknown_field = true;
      continue;
    }
    const FeatureKind kind = static_cast<FeatureKind>(lists.tag >> 3);
    if (kind != into.kind) into = {{0, FeaturePlace::kMany}, kind};
    // An unpacked number has the bytes of a packed chunk of one.
    const WireType unpacked = kind == FeatureKind::int64     ? kVarint
                              : kind == FeatureKind::float32 ? kFixed32
                                                             : kDelimited;
    WireReader values(lists.value);
    while (values.next()) {
      if (values.tag >> 3 != 1) continue;
      if ((values.tag & 7) != kDelimited && (values.tag & 7) != unpacked) return false;
      add_chunk(values.value, into.place);
    }
    if (!values.well_formed()) return false;
  }
  return lists.well_formed();
}

void ExampleParser::add_chunk(Span chunk, FeaturePlace& to) {
  const FeaturePlace place{uint32_t(chunk.data - base_), uint32_t(chunk.size)};
  if (to.size == FeaturePlace::kMany) {
    to = place;
    return;
  }
  if (!to.many()) {
    chunks_.push_back(to);
    to = {uint32_t(chunks_.size() - 1), FeaturePlace::kMany | 1};
  }
  chunks_.push_back(place);
  ++to.size;
}

}  // namespace feedmill
