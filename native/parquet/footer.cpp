#include "parquet/footer.h"

#include <algorithm>

#include "parquet/thrift_reader.h"

namespace feedmill {
namespace {

// Field ids from parquet.thrift.
constexpr int file_row_groups = 4, file_column_orders = 7, type_order = 1, total_float_order = 2;
constexpr int group_columns = 1, chunk_metadata = 3, chunk_crypto = 8;
enum ColumnMetadataField {
  physical_type = 1,
  encodings = 2,
  codec = 4,
  levels = 5,
  full_size = 6,
  size = 7,
  data = 9,
  dictionary = 11
};
constexpr int statistics = 12, old_most = 1, old_least = 2, most = 5, least = 6;
constexpr int size_statistics = 16, text_bytes = 1, repetitions = 2, definitions = 3;

int read_width(ThriftReader& in, int type) {
  int width = 0;
  in.fields(type, [&](int64_t id, int field) {
    if (id != most && id != least && id != old_most && id != old_least) return in.skip(field);
    const Span bound = in.bytes(field);
    int64_t value = INT64_MAX;
    if (bound.size == 4) value = load<int32_t>(bound.data);
    if (bound.size == 8) value = load<int64_t>(bound.data);
    width = std::max(width, value == int16_t(value) ? 2 : value == int32_t(value) ? 4 : 8);
  });
  return width ? width : 8;
}

void read_sizes(ThriftReader& in, int type, ChunkPlace& place) {
  in.fields(type, [&](int64_t id, int field) {
    if (id == text_bytes) return void(place.text_bytes = in.integer(field));
    if (id != repetitions && id != definitions) return in.skip(field);
    in.items(field, [&](int item) {
      in.skip(item);
      ++(id == repetitions ? place.most_repetition : place.most_definition);
    });
  });
}

ChunkPlace read_metadata(ThriftReader& in, int type, Span footer) {
  ChunkPlace place;
  int64_t dictionary_start = 0;
  in.fields(type, [&](int64_t id, int field) {
    switch (id) {
      case encodings:
        in.items(field, [&](int item) { place.encodings |= 1 << (in.integer(item) & 15); });
        break;
      case physical_type: place.type = in.integer(field); break;
      case codec: place.codec = in.integer(field); break;
      case levels: place.levels = in.integer(field); break;
      case full_size: place.full_size = in.integer(field); break;
      case size: place.size = in.integer(field); break;
      case data: place.start = in.integer(field); break;
      case dictionary: dictionary_start = in.integer(field); break;
      case statistics:
        place.statistics = in.position() - footer.data;
        place.width = read_width(in, field);
        break;
      case size_statistics: read_sizes(in, field, place); break;
      default: in.skip(field);
    }
  });
  if (0 < dictionary_start && dictionary_start < place.start) place.start = dictionary_start;
  return place;
}

ChunkPlace read_chunk(ThriftReader& in, int type, Span footer) {
  ChunkPlace place;
  in.fields(type, [&](int64_t id, int field) {
    if (id == chunk_crypto) place.codec = -1;
    if (id != chunk_metadata) return in.skip(field);
    place = read_metadata(in, field, footer);
  });
  return place;
}

std::vector<bool> read_orders(ThriftReader& in, int type) {
  std::vector<bool> known;
  in.items(type, [&](int order) {
    known.push_back(false);
    in.fields(order, [&](int64_t id, int field) {
      known.back() = id == type_order || id == total_float_order;
      in.skip(field);
    });
  });
  return known;
}

}  // namespace

std::vector<ChunkPlace> chunk_places(Span footer, size_t columns) {
  ThriftReader in(footer);
  std::vector<ChunkPlace> places;
  std::vector<bool> orders;
  in.fields(ThriftReader::structure, [&](int64_t id, int groups) {
    if (id == file_column_orders) return void(orders = read_orders(in, groups));
    if (id != file_row_groups) return in.skip(groups);
    in.items(groups, [&](int group) {
      const size_t before = places.size();
      in.fields(group, [&](int64_t id, int chunks) {
        if (id != group_columns) return in.skip(chunks);
        in.items(chunks, [&](int chunk) { places.push_back(read_chunk(in, chunk, footer)); });
      });
      if (places.size() - before != columns) throw ThriftReader::Malformed{};
    });
  });
  if (orders.size() == columns) {
    for (size_t at = 0; at < places.size(); ++at) places[at].has_order = orders[at % columns];
  }
  return places;
}

}  // namespace feedmill
