#include "parquet/pages.h"

#include <unistd.h>

#include <algorithm>

#include "parquet/snappy.h"
#include "parquet/thrift_reader.h"

namespace feedmill {
namespace {

// This many more bytes are read with each page, so that the next header seldom needs its own read.
constexpr int64_t header_bytes = 256;
constexpr int64_t least_read = 16 << 10, most_header_bytes = 16 << 20;

// The numbers below are those of parquet.thrift.
enum PageType { data_page = 0, dictionary_page = 2, data_page_v2 = 3 };
enum Encoding {
  plain = 0,
  plain_dictionary = 2,
  rle = 3,
  delta_byte_array = 7,
  rle_dictionary = 8
};

constexpr int64_t absent = INT64_MIN;

// A struct's i32 and bool fields, by id.
struct ThriftFields {
  int64_t of[9] = {absent, absent, absent, absent, absent, absent, absent, absent, absent};

  int64_t size(int id) const {
    expect(of[id] >= 0);
    return of[id];
  }

  bool has_first(int count) const { return !std::count(of + 1, of + 1 + count, absent); }
};

// `inner` is the part that is particular to the page's type.
struct PageHeader {
  ThriftFields outer, inner;
  int64_t inner_id = 0, size = 0;
};

// Thrift's rule is to skip a field of the wrong type. The only boolean that matters has the id 7.
void read_field(ThriftReader& in, int64_t id, int type, ThriftFields& fields) {
  const bool fits = id == 7 ? type == in.yes || type == in.no : type == in.i32;
  if (id <= 0 || id > 8 || !fits) return in.skip(type);
  fields.of[id] = in.integer(type);
}

PageHeader read_header(Span bytes) {
  ThriftReader in(bytes);
  PageHeader header;
  in.fields(in.structure, [&](int64_t id, int type) {
    if (type != in.structure) return read_field(in, id, type, header.outer);
    expect(!header.inner_id);
    header.inner_id = id;
    in.fields(type, [&](int64_t id, int field) { read_field(in, id, field, header.inner); });
  });
  header.size = in.position() - bytes.data;
  return header;
}

Span take_front(Span& bytes, size_t size) {
  expect(size <= bytes.size);
  const Span front{bytes.data, size};
  bytes = {bytes.data + size, bytes.size - size};
  return front;
}

Page::Kind kind_of(int64_t encoding) {
  if (encoding == plain_dictionary || encoding == rle_dictionary) return Page::Kind::indices;
  if (encoding == delta_byte_array) return Page::Kind::prefixed;
  return encoding == plain ? Page::Kind::plain : Page::Kind::other;
}

}  // namespace

Page PageReader::next() {
  PageHeader header;
  for (int64_t least = header_bytes; !header.size; least *= 8) {
    try {
      header = read_header(peek(std::min(least, chunk_.stop - chunk_.start)));
    } catch (const ThriftReader::CutShort&) {
      expect(least < std::min(chunk_.stop - chunk_.start, most_header_bytes));
    } catch (const ThriftReader::Malformed&) {
      throw NeedsFallback{};
    }
  }
  const ThriftFields &outer = header.outer, &inner = header.inner;
  const int64_t type = outer.of[1], full_size = outer.size(2), stored_size = outer.size(3);
  held_ = peek(header.size + stored_size);
  take_front(held_, header.size);
  Span stored = take_front(held_, stored_size);
  chunk_.start += header.size + stored_size;
  expect(outer.of[4] == absent || uint32_t(outer.of[4]) == chunk_.crc32(stored));

  Page page{Page::Kind::dictionary, inner.size(1), {}, {}, {}};
  Span* levels[] = {&page.repetitions, &page.definitions};
  if (type == dictionary_page) {
    expect(header.inner_id == 7 && (inner.of[2] == plain || inner.of[2] == plain_dictionary));
    page.values = decompressed(stored, full_size);
  } else if (type == data_page) {
    expect(header.inner_id == 5 && inner.has_first(4));
    page.kind = kind_of(inner.of[2]);
    page.values = decompressed(stored, full_size);
    for (const int i : {0, 1}) {
      if (!has_levels_[i]) continue;
      expect(inner.of[4 - i] == rle);
      *levels[i] = take_front(page.values, load<uint32_t>(take_front(page.values, 4).data));
    }
  } else {
    // Here the levels are never compressed, and the values need not be.
    expect(type == data_page_v2 && header.inner_id == 8 && inner.has_first(6));
    page.kind = kind_of(inner.of[4]);
    for (const int i : {0, 1}) *levels[i] = take_front(stored, inner.size(6 - i));
    const int64_t size = full_size - page.repetitions.size - page.definitions.size;
    if (inner.of[7] == 0) {
      expect(int64_t(stored.size) == size);
      expect(chunk_.codec == Codec::none || !chunk_.may_hide_compression);
    }
    page.values =
        inner.of[7] == 0 || size == 0 ? take_front(stored, size) : decompressed(stored, size);
  }
  return page;
}

// At least this many bytes, from `chunk_.start` on.
Span PageReader::peek(int64_t least) {
  const int64_t left = chunk_.stop - chunk_.start;
  expect(0 < least && least <= left);
  if (chunk_.file < 0) return {chunk_.memory + chunk_.start, size_t(left)};
  if (held_.size < size_t(least)) {
    const size_t wanted = std::min(std::max(least + header_bytes, least_read), left);
    uint8_t* data = read_.room(wanted);
    const ssize_t size = pread(chunk_.file, data, wanted, chunk_.start);
    expect(size >= least);
    held_ = {data, size_t(size)};
  }
  return held_;
}

Span PageReader::decompressed(Span stored, int64_t size) {
  expect(size >= 0);
  if (chunk_.codec == Codec::snappy) {
    // Snappy gives at most 64 bytes for three. This keeps a damaged size from exhausting memory.
    expect(size_t(size) <= 22 * stored.size);
    uint8_t* out = decompressed_.room(size);
    expect(snappy_decompress(stored, out, size));
    return {out, size_t(size)};
  }
  const Span page = chunk_.codec == Codec::none ? stored : chunk_.decompress(stored, size);
  expect(page.size == size_t(size));
  return page;
}

}  // namespace feedmill
