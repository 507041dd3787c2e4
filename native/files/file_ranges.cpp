#include "files/file_ranges.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#ifdef __linux__
#include <sys/sysmacros.h>
#endif

namespace feedmill {
namespace {

// Gives whether the file is now read so.
bool set_direct([[maybe_unused]] int descriptor, [[maybe_unused]] const struct stat& status,
                [[maybe_unused]] bool is_wanted) {
#ifdef __linux__
  // Network and layered file systems have device number 0, and direct I/O slows them.
  return major(status.st_dev) && !fcntl(descriptor, F_SETFL, is_wanted ? O_DIRECT : 0) && is_wanted;
#else
  return false;
#endif
}

int64_t read_open(int descriptor, int64_t offset, int64_t size, int64_t least_direct,
                  uint8_t* out) {
  struct stat status;
  if (fstat(descriptor, &status)) return -errno;
  bool is_direct = status.st_size >= least_direct && set_direct(descriptor, status, true);
  int64_t done = 0;
  while (done < std::min<int64_t>(size, status.st_size - offset)) {
    // Some systems refuse 2 GiB at once.
    const int64_t most = std::min<int64_t>(size - done, 1 << 30);
    const ssize_t count = pread(descriptor, out + done, most, offset + done);
    if (count == 0) break;
    if (count > 0) {
      done += count;
    } else if (errno == EINVAL && is_direct) {
      is_direct = set_direct(descriptor, status, false);
    } else if (errno != EINTR) {
      return -errno;
    }
  }
  return done;
}

}  // namespace

int64_t read_range(const char* path, int64_t offset, int64_t size, int64_t least_direct,
                   uint8_t* out) {
  int descriptor;
  while ((descriptor = open(path, O_RDONLY | O_CLOEXEC)) < 0) {
    if (errno != EINTR) return -errno;
  }
  const int64_t result = read_open(descriptor, offset, size, least_direct, out);
  close(descriptor);
  return result;
}

}  // namespace feedmill
