// Reads many small files, so that the GIL changes hands once and not four times for each.
#pragma once

#include <cstdint>
#include <string>

namespace feedmill {

// Path i is `folder`, then `names` from `name_starts[i]` up to `name_starts[i + 1]`.
struct ListedFiles {
  std::string folder;
  const char* names;
  const int64_t* name_starts;
  const int64_t* sizes;
  const int64_t* times;  // Of the last change, in nanoseconds.
  int64_t count;
};

struct FilesRead {
  int64_t count;
  int error;  // If that is not all: errno for the next, or 0 if it is not as it was listed.
};

// Puts them end to end in `out`, which has room for all their sizes.
FilesRead read_whole_files(const ListedFiles& files, uint8_t* out);

}  // namespace feedmill
