#include "tfrecord/example_survey.h"

#include <algorithm>

namespace feedmill {
namespace {

void note(ExampleSurvey::KeyStats& seen, FeatureKind kind, int64_t values,
          ExampleSurvey::Position here) {
  if (kind == FeatureKind::none) return;
  if (auto& first = seen.first[static_cast<int>(kind)]; first.record < 0) first = here;
  if (seen.first_several.record < 0 && values > 1) seen.first_several = here;
  seen.fewest = std::min(seen.fewest, values);
  seen.most = std::max(seen.most, values);
}

}  // namespace

ReadProgress ExampleSurvey::add(Span buffer, Position start, int64_t rows, size_t limit) {
  return FrameReader(buffer, rows, limit).each([&](Span record, int64_t row) {
    if (raw_) return Stop::enough;
    parser_.reset(buffer.data);
    pending_.clear();
    if (const Stop stop = parser_.parse(record, *this); stop != Stop::enough) return stop;
    if (!count_pending()) return Stop::malformed;
    note_pending({start.record + row, start.offset + (record.data - kFrameHeader - buffer.data)});
    return Stop::enough;
  });
}

bool ExampleSurvey::count_pending() {
  bool well_formed = true;
  for (Pending& entry : pending_)
    well_formed &= (entry.values = parser_.count_values(entry.found)) >= 0;
  step_values_.clear();
  for (const LocatedFeature& step : parser_.steps) {
    well_formed &= step_values_.emplace_back(parser_.count_values(step)) >= 0;
  }
  return well_formed;
}

void ExampleSurvey::note_pending(Position here) {
  features.resize(parser_.features.size());
  feature_lists.resize(parser_.feature_lists.size());
  last_offset_[false].resize(features.size(), -1);
  last_offset_[true].resize(feature_lists.size(), -1);
  // Backwards, since the last entry of a key is the one that counts.
  for (auto entry = pending_.rbegin(); entry != pending_.rend(); ++entry) {
    int64_t& last = last_offset_[entry->steps][entry->key];
    if (last == here.offset) continue;
    last = here.offset;
    KeyStats& seen = (entry->steps ? feature_lists : features)[entry->key];
    if (seen.first[0].record < 0) seen.first[0] = here;
    const FeaturePlace place = entry->found.place;
    seen.rows += place.present();
    note(seen, entry->found.kind, entry->values, here);
    for (uint32_t i = place.at; entry->steps && i < place.at + place.count(); ++i) {
      note(seen, parser_.steps[i].kind, step_values_[i], here);
    }
  }
}

}  // namespace feedmill
