#include "parquet/values.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "base/unrolled_loop.h"

namespace feedmill {
namespace {

// Strings this short are copied as one vector, which may run past their end.
constexpr size_t short_text = 16;

template <typename Stored, typename Narrow>
void narrow(const uint8_t* __restrict in, void* out, int64_t count) {
  using Bits = std::make_unsigned_t<Stored>;
  constexpr int bits = 8 * sizeof(Narrow);
  Bits biased = 0;  // a value fits if adding half of the narrow range leaves no higher bit set
  for (int64_t i = 0; i < count; ++i) {
    const Bits value = load<Bits>(in + i * sizeof(Stored));
    static_cast<Narrow*>(out)[i] = value;
    biased |= value + (Bits{1} << (bits - 1));
  }
  expect(!(biased >> bits));
}

}  // namespace

void ValueDecoder::start_page(const Page& page) {
  expect(page.kind != Page::Kind::prefixed && page.kind != Page::Kind::other);
  page_ = page.values;
  at_ = 0;
  is_plain_ = page.kind != Page::Kind::indices;
  if (page.kind == Page::Kind::dictionary) {
    read_dictionary(page);
  } else if (!is_plain_) {
    expect(entries_ >= 0);
    // A page of nulls may lack even the width.
    indices_ =
        page_.size ? RleDecoder({page_.data + 1, page_.size - 1}, page_.data[0]) : RleDecoder();
  }
}

void ValueDecoder::read_dictionary(const Page& page) {
  expect(entries_ < 0 && size_t(page.count) * (size_ ? stored_size_ : 4) <= page_.size);
  entries_ = page.count;
  if (size_) {
    uint8_t* numbers = dictionary_memory_.room(entries_ * size_);
    dictionary_.data = numbers;
    take_plain_numbers(numbers, entries_);
    if (size_ == 2) few_entries_.set(reinterpret_cast<uint16_t*>(numbers), entries_);
    return;
  }
  const size_t table = entries_ * sizeof(TextRange);
  uint8_t* copy = dictionary_memory_.room(table + page_.size + short_text) + table;
  if (page_.size) std::memcpy(copy, page_.data, page_.size);
  dictionary_ = {copy, page_.size + short_text};
  dictionary_texts_ = reinterpret_cast<TextRange*>(copy - table);
  take_plain_texts(dictionary_texts_, entries_);
  uint32_t differences = 0;
  for (int64_t i = 1; i < entries_; ++i)
    differences |= dictionary_texts_[i].size ^ dictionary_texts_[0].size;
  has_one_length_ = entries_ && !differences;
}

void ValueDecoder::add(int64_t slots, int64_t present, const uint8_t* is_set) {
  if (size_ == 2) return add_numbers<uint16_t>(slots, present, is_set);
  if (size_ == 4) return add_numbers<uint32_t>(slots, present, is_set);
  if (size_ == 8) return add_numbers<uint64_t>(slots, present, is_set);
  add_texts(slots, present, is_set);
}

void ValueDecoder::take_indices(uint32_t* indices, int64_t count) {
  expect(count == 0 || indices_.take(indices, count) < entries_);
}

void ValueDecoder::take_plain_numbers(void* out, int64_t count) {
  const size_t bytes = count * stored_size_;
  expect(bytes <= page_.size - at_);
  if (!bytes) return;
  const uint8_t* in = page_.data + at_;
  at_ += bytes;
  if (size_ == stored_size_) return void(std::memcpy(out, in, bytes));
  if (size_ == 4) return narrow<int64_t, int32_t>(in, out, count);
  (stored_size_ == 8 ? narrow<int64_t, int16_t> : narrow<int32_t, int16_t>)(in, out, count);
}

template <typename T>
void ValueDecoder::take_numbers(T* __restrict out, int64_t count) {
  if (is_plain_) return take_plain_numbers(out, count);
  uint32_t indices[values_per_step + RleDecoder::slack];
  take_indices(indices, count);
  const T* entries = reinterpret_cast<const T*>(dictionary_.data);
  // A word at a time, since stores are what bounds this loop.
  constexpr int in_word = 8 / sizeof(T);
  int64_t i = 0;
  if constexpr (sizeof(T) == 2) i = few_entries_.look_up(indices, count, out);
#pragma GCC unroll 2
  for (; i + in_word <= count; i += in_word) {
    uint64_t word = 0;
    for (int k = 0; k < in_word; ++k)
      word |= uint64_t{entries[indices[i + k]]} << 8 * sizeof(T) * k;
    store(out + i, word);
  }
  for (; i < count; ++i) out[i] = entries[indices[i]];
}

template <typename T>
void ValueDecoder::add_numbers(int64_t slots, int64_t present, const uint8_t* is_set) {
  T* out = data.extend<T>(slots);
  if (present == slots) return take_numbers(out, slots);
  T dense[values_per_step + 1];
  take_numbers(dense, present);
  dense[present] = 0;
  for (int64_t i = 0, next = 0; i < slots; ++i) {
    const T flag = is_set[i];
    out[i] = dense[next] & -flag;
    next += flag;
  }
}

void ValueDecoder::take_plain_texts(TextRange* texts, int64_t count) {
  const Span page = page_;
  size_t at = at_;
  int64_t i = 0;
  // Ids often have one length. While they do, no load has to wait for the one before.
  if (count && at + 4 <= page.size) {
    const uint32_t size = load<uint32_t>(page.data + at);
    const size_t stride = 4 + size_t{size};
    const int64_t fit = std::min<size_t>(count, (page.size - at) / stride);
    for (; i < fit && load<uint32_t>(page.data + at) == size; ++i, at += stride) {
      texts[i] = {uint32_t(at + 4), size};
    }
  }
  for (; i < count; ++i) {
    expect(at + 4 <= page.size);
    texts[i] = {uint32_t(at + 4), load<uint32_t>(page.data + at)};
    at += 4 + size_t{texts[i].size};
  }
  expect((at_ = at) <= page.size);
}

void ValueDecoder::add_texts(int64_t slots, int64_t present, const uint8_t* is_set) {
  TextRange texts[values_per_step + 1];
  if (is_plain_) {
    take_plain_texts(texts, present);
  } else {
    uint32_t indices[values_per_step + RleDecoder::slack];
    take_indices(indices, present);
    if (has_one_length_) {
      // A large dictionary's table would miss the cache.
      const uint32_t size = dictionary_texts_[0].size;
      for (int64_t i = 0; i < present; ++i) texts[i] = {4 + indices[i] * (4 + size), size};
    } else {
      for (int64_t i = 0; i < present; ++i) texts[i] = dictionary_texts_[indices[i]];
    }
  }
  texts[present] = {0, 0};

  int32_t* ends = offsets.extend<int32_t>(slots);
  int64_t end = data.size;
  if (present == slots) {
    for (int64_t i = 0; i < slots; ++i) ends[i] = end += texts[i].size;
  } else {
    for (int64_t i = 0, next = 0; i < slots; ++i) {
      const uint32_t flag = is_set[i];
      ends[i] = end += texts[next].size & -flag;
      next += flag;
    }
  }
  expect(end <= INT32_MAX);

  const Span source = is_plain_ ? page_ : dictionary_;
  uint8_t* out = data.extend<uint8_t>(end - data.size, short_text);
  uint32_t has_long = 0;
  for (int64_t i = 0; i < present; ++i) has_long |= texts[i].size > short_text;
  const bool has_room = !is_plain_ || at_ + short_text <= source.size;
  if (!has_long && has_room) {
    const TextRange* next = texts;
    const auto place = [&](int64_t i) { return std::exchange(out, out + texts[i].size); };
    const auto copy = [&](uint8_t* to) {
      std::memcpy(to, source.data + next++->start, short_text);
    };
    return unrolled_loop(present, place, copy);
  }
  for (int64_t i = 0; i < present; ++i) {
    const TextRange text = texts[i];
    if (text.size <= short_text && text.start + short_text <= source.size) {
      std::memcpy(out, source.data + text.start, short_text);
    } else {
      std::memcpy(out, source.data + text.start, text.size);
    }
    out += text.size;
  }
}

}  // namespace feedmill
