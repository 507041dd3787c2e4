#include "tar/tar_bytes.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace feedmill {
namespace {

// A label and the next member's header, each with a pax header, come in one read.
constexpr int64_t kLeastRead = 4 << 10;
constexpr int64_t kMostAhead = 128 << 10;

}  // namespace

std::string_view TarBytes::at(int64_t offset, int64_t length) {
  if (descriptor_ >= 0 && !holds(offset, length)) {
    // Where members are small, passing over them costs less than a call for each header.
    const int64_t held = held_.size();
    const bool is_near = offset >= offset_ && offset - offset_ <= held + kLeastRead;
    const int64_t ahead = std::clamp(is_near ? 2 * held : 0, kLeastRead, kMostAhead);
    const int64_t wanted = std::max(length, ahead);
    if (int64_t(buffer_.size()) < wanted) buffer_.resize(wanted);
    held_ = {buffer_.data(), size_t(read(offset, wanted, buffer_.data()))};
    offset_ = offset;
  }
  return holds(offset, 0) ? held_.substr(offset - offset_, length) : std::string_view();
}

bool TarBytes::copy(int64_t offset, int64_t length, char* to) const {
  if (!holds(offset, length)) return descriptor_ >= 0 && read(offset, length, to) == length;
  held_.copy(to, length, offset - offset_);
  return true;
}

bool TarBytes::holds(int64_t offset, int64_t length) const {
  return offset >= offset_ && offset - offset_ <= int64_t(held_.size()) - length;
}

int64_t TarBytes::read(int64_t offset, int64_t length, char* to) const {
  int64_t done = 0;
  while (done < length) {
    const ssize_t count = pread(descriptor_, to + done, length - done, offset + done);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
    done += std::max<ssize_t>(count, 0);
  }
  return done;
}

}  // namespace feedmill
