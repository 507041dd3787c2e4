#include "tfrecord/record_frame.h"

#include <algorithm>
#include <array>

namespace feedmill {
namespace {

uint32_t compute_length_checksum(uint64_t length) {
  return mask_checksum(crc32c(reinterpret_cast<const uint8_t*>(&length), sizeof length));
}

}  // namespace

uint32_t length_checksum(uint64_t length) {
  static const auto known = [] {
    std::array<uint32_t, 2048> table{};
    for (size_t i = 0; i < table.size(); ++i) table[i] = compute_length_checksum(i);
    return table;
  }();
  return length < known.size() ? known[length] : compute_length_checksum(length);
}

__attribute__((flatten)) void seal_frames(uint8_t* out, const int64_t* offsets, size_t count) {
  constexpr size_t kGroup = 48;
  Span records[kGroup];
  uint32_t checksums[kGroup];
  for (size_t first = 0; first < count; first += kGroup) {
    const size_t group = std::min(kGroup, count - first);
    const int64_t* at = offsets + first;
    for (size_t i = 0; i < group; ++i) {
      records[i] = {out + at[i] + kFrameHeader, at[i + 1] - at[i] - kFrameHeader - kFrameFooter};
    }
    crc32c_each(records, group, checksums);
    for (size_t i = 0; i < group; ++i) {
      store<uint64_t>(out + at[i], records[i].size);
      store(out + at[i] + 8, length_checksum(records[i].size));
      store(out + at[i + 1] - kFrameFooter, mask_checksum(checksums[i]));
    }
  }
}

}  // namespace feedmill
