// Walks any bytes as a tar. Each block that the walk finds must give its samples when read alone.

#include <algorithm>
#include <cstdio>

#include "fuzz/require.h"
#include "tar/sample_walk.h"

namespace feedmill {
namespace {

// Else hardly any mutation would get past a header's checksum.
void mend_checksums(std::string& tar) {
  for (size_t at = 0; at + kTarBlock <= tar.size(); at += kTarBlock) {
    if (tar.compare(at + 257, 5, "ustar") != 0) continue;
    std::fill_n(&tar[at + 148], 8, ' ');
    unsigned sum = 0;
    for (int i = 0; i < kTarBlock; ++i) sum += uint8_t(tar[at + i]);
    std::snprintf(&tar[at + 148], 7, "%06o", sum & 0777777);
  }
}

// As a stream is walked: `step` bytes more at a time. False on a fault.
bool walked(SampleWalk& walk, std::string_view tar, size_t step) {
  try {
    for (size_t end = 0; end < tar.size();) {
      end = std::min(end + step, tar.size());
      const size_t start = std::min<size_t>(walk.next, end);
      const std::string part(tar.substr(start, end - start));
      TarBytes bytes(part, start);
      walk.advance(bytes, INT64_MAX);
    }
  } catch (const TarFault&) {
    return false;
  }
  walk.end_sample();
  return true;
}

void check(std::string_view tar, uint8_t choice) {
  SampleWalk whole(0, 2000), stepped(0, 2000);
  const bool is_sound = walked(whole, tar, tar.size());
  require(is_sound == walked(stepped, tar, 100 + 7 * choice), "steps find the same faults");
  require(whole.rows == stepped.rows && whole.next == stepped.next, "steps find the same rows");
  if (!is_sound || whole.next > int64_t(tar.size())) return;
  int64_t rows = 0;
  for (const SampleWalk::Block& block : whole.blocks) {
    const std::string part(tar.substr(block.start, block.stop - block.start));
    TarBytes bytes(part, block.start);
    SampleWalk alone(block.start, 0);
    alone.advance(bytes, block.stop);
    require(alone.rows == block.rows && alone.next == block.stop, "a block can be read alone");
    rows += alone.rows;
    for (const auto& field : alone.fields) {
      for (const auto& place : field.places) {
        std::string content(place.size, '\0');
        require(bytes.copy(place.offset, place.size, content.data()), "members lie in their block");
      }
    }
  }
  require(rows == whole.rows, "the blocks hold every sample");
}

}  // namespace
}  // namespace feedmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  if (size < 2) return 0;
  std::string tar(reinterpret_cast<const char*>(data) + 1, size - 1);
  if (data[0] % 8) feedmill::mend_checksums(tar);
  feedmill::check(tar, data[0]);
  return 0;
}
