#include "parquet/column.h"

#include <algorithm>

namespace feedmill {

void ValidityBuilder::add(int64_t slots, int64_t present, uint8_t* is_set) {
  const int64_t start = size;
  size += slots;
  if (!nulls && present == slots) return;
  bits_.resize(std::max<size_t>(bits_.size(), size / 8 + 2));
  if (!nulls) std::fill_n(bits_.begin(), start / 8 + 1, 0xFF);
  nulls += slots - present;
  if (present == slots) std::fill_n(is_set, slots, 1);
  store(is_set + slots, uint64_t{0});

  uint8_t* out = &bits_[start / 8];
  const int shift = start % 8;
  uint32_t carried = *out & ((1 << shift) - 1);
  for (int64_t i = 0; i < slots; i += 8, carried >>= 8) {
    carried |= load<uint64_t>(is_set + i) * 0x0102040810204080 >> 56 << shift;
    *out++ = carried;
  }
  *out = carried;
}

ParquetColumn::ParquetColumn(ColumnChunk chunk, ColumnShape shape)
    : shape(shape),
      values(shape.stored_size, shape.size, chunk.allocate),
      pages_(std::move(chunk), shape.is_list, shape.is_list || shape.has_null_values),
      full_level_(shape.has_null_values + shape.is_list + shape.has_null_lists),
      rows_left_(shape.rows),
      levels_unopened_(shape.levels),
      continues_(shape.is_list ? values_per_step + RleDecoder::slack : 0),
      depths_(continues_.size()) {}

void ParquetColumn::read(int64_t rows) {
  value_validity.clear();
  list_validity.clear();
  if (!shape.size) *values.offsets.extend<int32_t>(1) = 0;
  shape.is_list ? read_lists(rows) : read_flat(rows);
  rows_left_ -= rows;
  expect(rows_left_ > 0 || (!levels_unopened_ && !left_in_page_ && level_ == levels_held_));
}

// The levels left in the page, after opening the next if this one is used up. 0 at the chunk's end.
int64_t ParquetColumn::levels_in_page() {
  while (!left_in_page_ && levels_unopened_) {
    const Page page = pages_.next();
    values.start_page(page);
    if (page.kind == Page::Kind::dictionary) continue;
    expect(page.count <= levels_unopened_);
    levels_unopened_ -= left_in_page_ = page.count;
    repetitions_ = RleDecoder(page.repetitions, 1);
    definitions_ = RleDecoder(page.definitions, full_level_ < 2 ? 1 : 2);
  }
  return left_in_page_;
}

void ParquetColumn::add_values(int64_t slots, int64_t present, uint8_t* is_set) {
  values.add(slots, present, is_set);
  value_validity.add(slots, present, is_set);
}

void ParquetColumn::read_flat(int64_t rows) {
  uint8_t is_set[values_per_step + RleDecoder::slack];
  while (rows) {
    const int64_t slots = std::min({rows, values_per_step, levels_in_page()});
    expect(slots > 0);
    uint16_t present = slots;
    if (shape.has_null_values && !definitions_.skip_repeats(1, slots)) {
      definitions_.take(is_set, slots);
      present = 0;
      for (int64_t i = 0; i < slots; ++i) present += is_set[i];
    }
    add_values(slots, present, is_set);
    left_in_page_ -= slots;
    rows -= slots;
  }
}

void ParquetColumn::read_lists(int64_t rows) {
  has_open_list_ = false;
  while (level_ < levels_held_ || refill_levels()) {
    if (!rows && !continues_[level_]) break;
    rows -= are_all_full_ ? add_full_lists(rows) : add_any_lists(rows);
  }
  expect(rows == 0 && value_validity.size <= INT32_MAX);
  *list_offsets.extend<int32_t>(1) = value_validity.size;
}

bool ParquetColumn::refill_levels() {
  const int64_t count = std::min(values_per_step, levels_in_page());
  if (!count) return false;
  repetitions_.take(continues_.data(), count);
  are_all_full_ = definitions_.skip_repeats(full_level_, count);
  expect(are_all_full_ || definitions_.take(depths_.data(), count) <= full_level_);
  left_in_page_ -= count;
  level_ = 0;
  levels_held_ = count;
  return true;
}

// This and add_any_lists consume the decoded levels, as far as they belong to `rows` more rows, and
// return how many rows began. This one is for levels with no null and no empty list.
int64_t ParquetColumn::add_full_lists(int64_t rows) {
  const uint8_t *const first = &continues_[level_], *const end = &continues_[levels_held_];
  expect(has_open_list_ || !*first);
  has_open_list_ = true;
  const uint8_t* at = first;
  int64_t begun = 0;
  for (; (at = static_cast<const uint8_t*>(std::memchr(at, 0, end - at))) && begun < rows; ++at) {
    *list_offsets.extend<int32_t>(1) = value_validity.size + (at - first);
    ++begun;
  }
  const int64_t slots = (at ? at : end) - first;
  uint8_t unset[values_per_step + RleDecoder::slack];
  list_validity.add(begun, begun, unset);
  add_values(slots, slots, unset);
  level_ += slots;
  return begun;
}

int64_t ParquetColumn::add_any_lists(int64_t rows) {
  uint8_t has_list[values_per_step + RleDecoder::slack],
      has_value[values_per_step + RleDecoder::slack];
  int32_t starts[values_per_step + 1];
  const uint8_t empty_level = shape.has_null_lists, full_level = full_level_;
  const uint8_t *continues = continues_.data(), *depths = depths_.data();
  const int64_t before = value_validity.size, end = levels_held_;
  int64_t at = level_, begun = 0, lists = 0, slots = 0, present = 0;
  bool is_open = has_open_list_, well_formed = true;
  for (; at < end && begun + !continues[at] <= rows; ++at) {
    const bool begins = !continues[at], has_slot = depths[at] > empty_level;
    well_formed &= begins | (is_open & has_slot);
    is_open = has_slot;
    starts[begun] = before + slots;
    lists += begins & (has_list[begun] = depths[at] >= empty_level);
    begun += begins;
    present += has_value[slots] = depths[at] == full_level;
    slots += has_slot;
  }
  expect(well_formed);
  has_open_list_ = is_open;
  level_ = at;
  std::copy_n(starts, begun, list_offsets.extend<int32_t>(begun));
  list_validity.add(begun, lists, has_list);
  add_values(slots, present, has_value);
  return begun;
}

}  // namespace feedmill
