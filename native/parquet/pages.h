// A Parquet column chunk, a page at a time.
#pragma once

#include <functional>
#include <memory>

#include "base/bytes.h"

namespace feedmill {

// Thrown for damage, and for valid but rare features. The caller then falls back to Arrow's reader.
struct NeedsFallback {};

inline void expect(bool holds) {
  if (!holds) throw NeedsFallback{};
}

using Allocate = std::function<std::shared_ptr<uint8_t[]>(size_t)>;

// Memory that is reused, and loses its content when it grows.
class Scratch {
 public:
  explicit Scratch(Allocate allocate) : allocate_(std::move(allocate)) {}

  uint8_t* room(size_t size) {
    if (size >= capacity_) data_ = allocate_(capacity_ = size + size / 8 + 1);
    return data_.get();
  }

 private:
  Allocate allocate_;
  std::shared_ptr<uint8_t[]> data_;
  size_t capacity_ = 0;
};

enum class Codec { none, snappy, other };

struct ColumnChunk {
  int file;  // a descriptor, or -1 where the chunk is in `memory`
  const uint8_t* memory;
  int64_t start, stop;
  Codec codec;
  std::function<Span(Span, size_t)> decompress;  // for Codec::other; valid until its next call
  std::function<uint32_t(Span)> crc32;
  Allocate allocate;
  // Arrow before 3.0 marked every version 2 page as uncompressed, whatever it held.
  bool may_hide_compression = false;
};

struct Page {
  enum class Kind { dictionary, plain, indices, prefixed, other } kind;
  int64_t count;  // of levels, or of a dictionary's entries
  Span repetitions, definitions, values;
};

class PageReader {
 public:
  PageReader(ColumnChunk chunk, bool has_repetitions, bool has_definitions)
      : chunk_(std::move(chunk)), has_levels_{has_repetitions, has_definitions} {}

  // Valid until the next call.
  Page next();

 private:
  Span peek(int64_t least);
  Span decompressed(Span stored, int64_t size);

  ColumnChunk chunk_;
  bool has_levels_[2];
  Scratch read_{chunk_.allocate}, decompressed_{chunk_.allocate};
  Span held_{nullptr, 0};  // what `read_` has from `chunk_.start` on
};

}  // namespace feedmill
