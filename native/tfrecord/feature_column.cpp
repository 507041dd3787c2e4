#include "tfrecord/feature_column.h"

#include <cmath>
#include <numeric>

#include "base/utf8.h"

namespace feedmill {
namespace {

// Reads a list's offsets, counted from its first value, and returns the values that they span.
ArrowView descend(const ArrowView& list, std::vector<int64_t>& offsets) {
  offsets = list.offsets();
  const int64_t first = offsets.front();
  for (int64_t& offset : offsets) offset -= first;
  return list.child(0, first, offsets.back());
}

bool any_null(Bitmap validity, int64_t first, int64_t end) {
  for (int64_t i = first; validity.bits && i < end; ++i) {
    if (!validity[i]) return true;
  }
  return false;
}

}  // namespace

FeatureColumn::FeatureColumn(const ArrowView& column, bool as_steps)
    : key(column.name()), present(column.validity()) {
  ArrowView leaf = column;
  Bitmap step_validity;
  if (leaf.is_list()) {
    shape = as_steps ? FeatureShape::steps : FeatureShape::list;
    leaf = descend(leaf, row_offsets);
    if (as_steps && leaf.is_list()) {
      step_validity = leaf.validity();
      leaf = descend(leaf, step_offsets);
    } else if (as_steps) {
      step_offsets.resize(leaf.length() + 1);
      std::iota(step_offsets.begin(), step_offsets.end(), 0);
    }
  }
  take_values(leaf);

  const double* doubles = leaf.is_one_of("g") ? leaf.values<double>() : nullptr;
  const Bitmap value_validity = shape == FeatureShape::scalar ? Bitmap{} : leaf.validity();
  if (!doubles && !value_validity.bits && !step_validity.bits) return;

  // Row by row, since whatever lies under a null row does not count.
  for (int64_t row = 0; row < column.length(); ++row) {
    if (!present[row]) continue;
    int64_t first = shape == FeatureShape::scalar ? row : row_offsets[row];
    int64_t end = shape == FeatureShape::scalar ? row + 1 : row_offsets[row + 1];
    const bool null_step = any_null(step_validity, first, end);
    if (shape == FeatureShape::steps) first = step_offsets[first], end = step_offsets[end];
    if (null_step || any_null(value_validity, first, end)) {
      row_with_inner_null = row;
      return;
    }
    if (doubles) note_float_loss(doubles, first, end);
  }
}

void FeatureColumn::take_values(const ArrowView& leaf) {
  const int64_t count = leaf.length();
  if (leaf.is_bytes()) {
    type = ValueType::bytes;
    byte_offsets = ByteOffsets(leaf);
    values = leaf.byte_data();
    const auto are_text = [&](const auto* at) { return are_utf8(as<char>(), at, count); };
    if (leaf.is_one_of("uU") && !byte_offsets.visit(are_text)) losses |= kNotUtf8;
  } else if (leaf.is_one_of("f")) {
    type = ValueType::float32;
    values = leaf.values<float>();
  } else if (leaf.is_one_of("g")) {
    type = ValueType::float32;
    narrowed_.assign(leaf.values<double>(), leaf.values<double>() + count);
    values = narrowed_.data();
  } else if (leaf.is_one_of("lL")) {
    values = leaf.values<int64_t>();
  } else if (leaf.is_one_of("i") && shape != FeatureShape::scalar) {
    type = ValueType::int32;
    values = leaf.values<int32_t>();
  } else if (leaf.is_one_of("b")) {
    const Bitmap flags = leaf.bitmap(1);
    widened_.resize(count);
    for (int64_t i = 0; i < count; ++i) widened_[i] = flags[i];
    values = widened_.data();
  } else if (visit_integers(leaf, [&](const auto* from) { widened_.assign(from, from + count); })) {
    values = widened_.data();
  } else {
    leaf.refuse();
  }
}

void FeatureColumn::note_float_loss(const double* exact, int64_t first, int64_t end) {
  constexpr double kLastExactWholeNumber = 1 << 24;
  uint8_t loss = 0;
  for (int64_t i = first; i < end; ++i) {
    const double value = exact[i];
    const bool changed = std::islessgreater(value, narrowed_[i]);  // NaN stays NaN
    loss |= changed;
    if (std::fabs(value) > kLastExactWholeNumber && changed) {
      if (std::isinf(narrowed_[i])) {
        loss |= kOverflowed;
      } else if (value == std::trunc(value)) {
        loss |= kWholeNumberChanged;
      }
    }
  }
  losses |= loss;
}

}  // namespace feedmill
