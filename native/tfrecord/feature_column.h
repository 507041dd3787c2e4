// An Arrow column reduced to the few shapes and types that a tf.train.Feature has.
#pragma once

#include <string>
#include <vector>

#include "base/arrow_view.h"

namespace feedmill {

enum class ValueType : uint8_t { int32, int64, float32, bytes };

enum class FeatureShape : uint8_t {
  scalar,  // a feature of one value
  list,    // a feature of many
  steps,   // a feature list
};

// Why a column may not read back equal: what narrowing to float32 did, or broken text. The bits
// combine.
enum Loss : uint8_t { kRounded = 1, kWholeNumberChanged = 2, kOverflowed = 4, kNotUtf8 = 8 };

// Where byte strings start. Arrow's usual 32-bit offsets are read in place, and others are copied.
class ByteOffsets {
 public:
  ByteOffsets() = default;
  explicit ByteOffsets(const ArrowView& strings) {
    if (strings.length() && strings.is_one_of("uz")) {
      narrow_ = strings.values<int32_t>();
    } else {
      wide_ = strings.offsets();
    }
  }

  int64_t operator[](int64_t i) const { return narrow_ ? narrow_[i] : wide_[i]; }

  // Calls `visit` with a pointer to them, at their own width.
  template <typename Visit>
  auto visit(Visit visit) const {
    return narrow_ ? visit(narrow_) : visit(wide_.data());
  }

 private:
  const int32_t* narrow_ = nullptr;
  std::vector<int64_t> wide_;
};

struct FeatureColumn {
  // `as_steps` makes a flat list a feature list, with one value a step.
  FeatureColumn(const ArrowView& column, bool as_steps);
  FeatureColumn(FeatureColumn&&) = default;

  std::string key;
  FeatureShape shape = FeatureShape::scalar;
  ValueType type = ValueType::int64;
  Bitmap present;

  std::vector<int64_t> row_offsets;   // list: into the values; steps: into the steps
  std::vector<int64_t> step_offsets;  // into the values
  ByteOffsets byte_offsets;           // into `values`
  const void* values = nullptr;

  uint8_t losses = 0;
  int64_t row_with_inner_null = -1;  // the first; such a row cannot be stored

  template <typename T>
  const T* as() const {
    return static_cast<const T*>(values);
  }

 private:
  void take_values(const ArrowView& leaf);
  void note_float_loss(const double* exact, int64_t first, int64_t end);

  std::vector<int64_t> widened_;
  std::vector<float> narrowed_;
};

}  // namespace feedmill
