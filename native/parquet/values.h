// The values of Parquet's pages, plain or from a dictionary, as Arrow's buffers.
#pragma once

#include "parquet/few_entries.h"
#include "parquet/rle_decoder.h"

namespace feedmill {

// Levels and values are decoded this many at a time, so that temporary arrays stay in the cache.
constexpr int64_t values_per_step = 2048;

// A buffer whose memory is the caller's.
struct GrowingBuffer {
  uint8_t* data = nullptr;
  int64_t size = 0, capacity = 0;
  std::function<void(GrowingBuffer&, int64_t)>
      grow;  // to that capacity or more, keeping the content

  // Adds room for `count` values. As many bytes as `slack` may be written past them.
  template <typename T>
  T* extend(int64_t count, int64_t slack = 0) {
    const int64_t start = size, stop = start + count * sizeof(T);
    if (stop + slack > capacity) grow(*this, stop + slack);
    size = stop;
    return reinterpret_cast<T*>(data + start);
  }
};

class ValueDecoder {
 public:
  // `stored_size` is 4 or 8 bytes for numbers. Both sizes are 0 for strings. Signed integers may be
  // given a smaller `size`, of 2 or 4, which they must fit.
  ValueDecoder(int stored_size, int size, Allocate allocate)
      : stored_size_(stored_size), size_(size), dictionary_memory_(allocate) {}

  void start_page(const Page& page);

  // Adds up to `values_per_step` slots. `is_set` has a 1 for each of the `present` ones that take a
  // value, and is not read if they all do.
  void add(int64_t slots, int64_t present, const uint8_t* is_set);

  GrowingBuffer data, offsets;

 private:
  struct TextRange {
    uint32_t start, size;
  };

  void read_dictionary(const Page& page);
  void take_indices(uint32_t* indices, int64_t count);
  void take_plain_numbers(void* out, int64_t count);
  template <typename T>
  void take_numbers(T* out, int64_t count);
  template <typename T>
  void add_numbers(int64_t slots, int64_t present, const uint8_t* is_set);
  void take_plain_texts(TextRange* texts, int64_t count);
  void add_texts(int64_t slots, int64_t present, const uint8_t* is_set);

  int stored_size_, size_;
  bool is_plain_ = true;
  Span page_{nullptr, 0};
  size_t at_ = 0;  // in a plain page
  RleDecoder indices_;
  FewEntries few_entries_;
  int64_t entries_ = -1;
  Scratch dictionary_memory_;
  Span dictionary_{nullptr, 0};
  TextRange* dictionary_texts_ = nullptr;
  bool has_one_length_ = false;  // of all the dictionary's strings
};

}  // namespace feedmill
