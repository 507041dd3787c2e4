// Walks the frames in a buffer, and checks both checksums of each.
#pragma once

#include "tfrecord/record_frame.h"

namespace feedmill {

// Why reading stopped. All but the first two describe the record at which it did.
enum class Stop {
  enough,      // nothing is wrong: all the records that were asked for are read
  incomplete,  // the buffer ends here, or inside this frame
  bad_length,
  too_long,
  bad_checksum,
  malformed,  // the checksums match, but it is neither an Example nor a SequenceExample
  too_many_keys,
};

// How far a kernel got: `bytes` is where the frame after its `rows` records starts.
struct ReadProgress {
  int64_t rows = 0;
  size_t bytes = 0;
  Stop stop = Stop::enough;
};

class FrameReader {
 public:
  // Few enough that the records are still in the cache when they are parsed.
  static constexpr size_t kGroup = 48;

  // Reads at most `rows` frames, of those that start before `limit`. Their records never add up to
  // more than kMaxRecordBytes, so 32 bits hold any offset into them. `is_checked` says that the
  // whole buffer has passed a checksum, so the records' own are skipped.
  FrameReader(Span buffer, int64_t rows, size_t limit, bool is_checked = false);

  // Calls `take(record, row)` on each intact record, until it returns other than Stop::enough.
  template <typename Take>
  ReadProgress each(Take take) {
    Span records[kGroup];
    int64_t row = 0;
    while (const size_t count = next(records)) {
      for (size_t i = 0; i < count; ++i, ++row) {
        const Stop stop = take(records[i], row);
        if (stop != Stop::enough) return {row, start_of(records[i]), stop};
      }
    }
    return {row, at_, stop_};
  }

 private:
  size_t next(Span* records);
  size_t start_of(Span record) const { return record.data - kFrameHeader - buffer_.data; }

  Span buffer_;
  int64_t rows_left_;
  size_t limit_;
  bool is_checked_;
  size_t at_ = 0;
  Stop stop_ = Stop::enough;
};

// Where the first header lies whose length is possible and matches its checksum. -1 if none does.
int64_t find_header(Span buffer);

// The one length below 2^32 that has this masked checksum.
uint32_t length_with_checksum(uint32_t masked);

}  // namespace feedmill
