#include "tfrecord/frame_reader.h"

#include <algorithm>

namespace feedmill {

constexpr size_t kAhead = 4096;

FrameReader::FrameReader(Span buffer, int64_t rows, size_t limit, bool is_checked)
    : buffer_(buffer), rows_left_(rows), limit_(limit), is_checked_(is_checked) {}

size_t FrameReader::next(Span* records) {
  if (stop_ != Stop::enough) return 0;
  const size_t most = std::clamp<int64_t>(rows_left_, 0, kGroup);
  size_t count = 0, at = at_;
  for (; count < most && at < limit_; ++count) {
    const size_t left = buffer_.size - at;
    if (left < kFrameHeader) {
      stop_ = Stop::incomplete;
      break;
    }
    const uint8_t* header = buffer_.data + at;
    const uint64_t length = load<uint64_t>(header);
    if (length_checksum(length) != load<uint32_t>(header + 8)) {
      stop_ = Stop::bad_length;
      break;
    }
    if (length > kMaxRecordBytes || length + kFrameHeader + kFrameFooter > left) {
      stop_ = length > kMaxRecordBytes ? Stop::too_long : Stop::incomplete;
      break;
    }
    if (at + length > kMaxRecordBytes) break;
    // Each header tells where the next one is, so the CPU cannot fetch ahead by itself.
    const size_t far = at + kAhead,
                 end = std::min(buffer_.size, far + std::min<size_t>(length, kAhead));
    for (size_t line = far; line < end; line += 64) __builtin_prefetch(buffer_.data + line);
    records[count] = {header + kFrameHeader, length};
    at += kFrameHeader + length + kFrameFooter;
  }

  uint32_t checksums[kGroup];
  const size_t to_check = is_checked_ ? 0 : count;
  crc32c_each(records, to_check, checksums);
  for (size_t i = 0; i < to_check; ++i) {
    if (mask_checksum(checksums[i]) != load<uint32_t>(records[i].data + records[i].size)) {
      stop_ = Stop::bad_checksum;
      at_ = start_of(records[i]);
      return i;
    }
  }
  at_ = at;
  rows_left_ -= count;
  return count;
}

int64_t find_header(Span buffer) {
  for (size_t at = 0; at + kFrameHeader <= buffer.size; ++at) {
    const uint64_t length = load<uint64_t>(buffer.data + at);
    if (length > kMaxRecordBytes) continue;
    if (length_checksum(length) == load<uint32_t>(buffer.data + at + 8)) return at;
  }
  return -1;
}

uint32_t length_with_checksum(uint32_t masked) {
  constexpr uint32_t kPolynomial = 0x82f63b78;
  const uint32_t rotated = masked - mask_checksum(0);
  // Runs the register backwards over the 64 bits. Its top bit tells what the last step shifted out.
  uint32_t state = ~(rotated << 15 | rotated >> 17);
  for (int bit = 0; bit < 64; ++bit)
    state = state >> 31 ? (state ^ kPolynomial) << 1 | 1 : state << 1;
  return ~state;
}

}  // namespace feedmill
