// The bytes of a tar, by their offset in it: a part that is in memory, or all of an open file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace feedmill {

// A failed read of a file throws std::system_error.
class TarBytes {
 public:
  TarBytes(std::string_view part, int64_t offset) : held_(part), offset_(offset) {}
  explicit TarBytes(int descriptor) : descriptor_(descriptor) {}

  // Shorter than `length` where the bytes end. Valid until the next call.
  std::string_view at(int64_t offset, int64_t length);

  // Whether they were all there.
  bool copy(int64_t offset, int64_t length, char* to) const;

 private:
  bool holds(int64_t offset, int64_t length) const;
  int64_t read(int64_t offset, int64_t length, char* to) const;

  int descriptor_ = -1;
  std::string_view held_;
  int64_t offset_ = 0;
  std::string buffer_;
};

}  // namespace feedmill
