// Where each column's value lies in a folded row, which holds a whole row in adjoining bytes.
//
// A row is a head of fixed size, then a tail. The head has a bit for each column's validity and for
// each boolean, every fixed-width value, and a byte for the length of each string or list. The tail
// has their items, column after column. A length of kLongLength or more is stored in the tail, in
// eight bytes before its items.
//
// A struct is a column of no width, and then its fields. A list is followed by a column with a byte
// for each item, which tells whether it is null, or with none where no item of the batch was.
#pragma once

#include <algorithm>
#include <utility>

#include "base/arrow_view.h"
#include "base/bytes.h"
#include "base/unrolled_loop.h"

namespace feedmill::fold {

// Rows are moved a column at a time, in tiles that stay in the L1 cache.
constexpr int kTile = 64;
constexpr uint8_t kLongLength = 255;

// Strings up to this size are all copied as one vector: a branch on their sizes would cost more.
constexpr int kShort = 16;
using Short = uint8_t __attribute__((vector_size(kShort)));

struct FoldColumn {
  enum Shape { boolean, fixed, varying };
  enum Role { flat, structure, list, fixed_list, null_flags };

  // Such items may be stored without their leading zero bytes. The head's next byte has their size.
  bool narrows() const { return shape == varying && (width == 2 || width == 4 || width == 8); }

  Shape shape;
  int64_t width;  // of a value, or of an item
  bool has_long_offsets;
  Role role = flat;
  int64_t fields = 0;  // of a struct
  int64_t at = 0;      // the byte in the head, or a boolean's bit
};

struct FoldLayout {
  // Takes booleans, fixed-width values, strings, lists of fixed-width values, and structs of those.
  explicit FoldLayout(const ArrowView& batch);

  std::vector<FoldColumn> columns;  // column i is valid where bit i is set
  int64_t fields;                   // of the batch
  int64_t bits = 0;
  int64_t head = 0;
  bool has_tail = false;
};

// Transposes a matrix of 8 by 8 bits.
inline uint64_t transposed(uint64_t x) {
  const auto swap = [&x](int shift, uint64_t mask) {
    const uint64_t differ = (x ^ x >> shift) & mask;
    x ^= differ ^ differ << shift;
  };
  swap(7, 0x00aa00aa00aa00aa);
  swap(14, 0x0000cccc0000cccc);
  swap(28, 0x00000000f0f0f0f0);
  return x;
}

// Calls `visit` with an unsigned integer of `width` bytes. False if there is none.
template <typename Visit>
bool visit_width(int64_t width, Visit visit) {
  switch (width) {
    case 1: visit(uint8_t{}); return true;
    case 2: visit(uint16_t{}); return true;
    case 4: visit(uint32_t{}); return true;
    case 8: visit(uint64_t{}); return true;
    default: return false;
  }
}

// Copies `count` unsigned integers, from one size to another.
void resize_items(const uint8_t* from, int64_t from_width, uint8_t* to, int64_t to_width,
                  int64_t count);

// Stores `get(i)`, a pair of an address and a value, for each i.
template <typename Get>
inline void scatter(int count, Get get) {
  unrolled_loop(count, get, [](auto placed) { store(placed.first, placed.second); });
}

}  // namespace feedmill::fold
