#include "files/whole_files.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

namespace feedmill {
namespace {

constexpr int kChanged = -1;

template <typename Call>
auto uninterrupted(Call call) {
  while (true) {
    const auto result = call();
    if (result >= 0 || errno != EINTR) return result;
  }
}

int64_t modified_ns(const struct stat& status) {
#ifdef __APPLE__
  const timespec time = status.st_mtimespec;
#else
  const timespec time = status.st_mtim;
#endif
  // It wraps past the year 2262, as the listing's does.
  return static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
}

// Gives 0, an errno or kChanged.
int read_open_file(int descriptor, int64_t size, int64_t time, uint8_t* out) {
  for (int64_t done = 0; done < size;) {
    const ssize_t count = uninterrupted([&] { return read(descriptor, out + done, size - done); });
    if (count <= 0) return count ? errno : kChanged;
    done += count;
  }
  // A file that is the same after a read was the same during it.
  struct stat now;
  if (fstat(descriptor, &now)) return errno;
  return S_ISREG(now.st_mode) && now.st_size == size && modified_ns(now) == time ? 0 : kChanged;
}

}  // namespace

FilesRead read_whole_files(const ListedFiles& files, uint8_t* out) {
  std::string path = files.folder;
  for (int64_t i = 0; i < files.count; out += files.sizes[i++]) {
    path.resize(files.folder.size());
    path.append(files.names + files.name_starts[i], files.names + files.name_starts[i + 1]);
    // It must not wait, should a pipe have taken the file's place.
    const int descriptor =
        uninterrupted([&] { return open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC); });
    if (descriptor < 0) return {i, errno};
    const int error = read_open_file(descriptor, files.sizes[i], files.times[i], out);
    close(descriptor);
    if (error) return {i, error == kChanged ? 0 : error};
  }
  return {files.count, 0};
}

}  // namespace feedmill
