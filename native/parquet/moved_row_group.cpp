#include "parquet/moved_row_group.h"

#include <stdexcept>

#include "parquet/thrift_reader.h"

namespace feedmill {
namespace {

// The structs, and their field ids, from parquet.thrift.
enum Struct { group, chunk, chunk_metadata };
constexpr int kRowGroups = 4, kGroupColumns = 1, kGroupOffset = 5, kGroupOrdinal = 7;
constexpr int kChunkOffset = 2, kChunkMetadata = 3, kFirstPageOffset = 9, kLastPageOffset = 11;

bool is_offset(Struct within, int64_t id) {
  if (within == chunk_metadata) return kFirstPageOffset <= id && id <= kLastPageOffset;
  return id == (within == group ? kGroupOffset : kChunkOffset);
}

void put_integer(int64_t number, std::string& out) {
  uint64_t zigzag = uint64_t(number) << 1 ^ uint64_t(number >> 63);
  for (; zigzag >= 0x80; zigzag >>= 7) out += char(zigzag | 0x80);
  out += char(zigzag);
}

void copy_struct(ThriftReader& reader, int type, Struct within, int64_t shift, std::string& out) {
  int64_t previous = 0;
  reader.fields(type, [&](int64_t id, int field) {
    // Only encrypted files need it, and each block would say 0.
    if (within == group && id == kGroupOrdinal) return reader.skip(field);
    const bool is_near = previous < id && id < previous + 16;
    out += char((is_near ? id - previous : 0) << 4 | field);
    if (!is_near) put_integer(id, out);
    previous = id;
    const uint8_t* copied = reader.position();
    if (is_offset(within, id)) {
      // An offset of 0 means that there is none.
      const int64_t offset = reader.integer(field);
      return put_integer(offset ? offset + shift : 0, out);
    }
    if (within == chunk && id == kChunkMetadata) {
      return copy_struct(reader, field, chunk_metadata, shift, out);
    }
    if (within == group && id == kGroupColumns) {
      reader.items(field, [&](int item) {
        out.append(copied, reader.position());
        copy_struct(reader, item, chunk, shift, out);
        copied = reader.position();
      });
    } else {
      reader.skip(field);
    }
    out.append(copied, reader.position());
  });
  out += '\0';
}

}  // namespace

std::vector<std::string> moved_row_groups(Span footer, int64_t shift) try {
  std::vector<std::string> groups;
  ThriftReader reader(footer);
  reader.fields(ThriftReader::structure, [&](int64_t id, int field) {
    if (id != kRowGroups) return reader.skip(field);
    reader.items(field,
                 [&](int item) { copy_struct(reader, item, group, shift, groups.emplace_back()); });
  });
  return groups;
} catch (const ThriftReader::Malformed&) {
  throw std::invalid_argument("a row group's footer is malformed");
}

}  // namespace feedmill
