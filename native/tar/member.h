// One member of a tar, from its headers: v7, ustar, GNU or pax.
#pragma once

#include "tar/tar_bytes.h"

namespace feedmill {

constexpr int64_t kTarBlock = 512;

struct TarFault {
  const char* kind;
  int64_t at;
  std::string member;
};

struct TarMember {
  enum Kind { kFile, kFolder, kLink, kSpecial, kGlobalHeader, kZeros };

  Kind kind;
  std::string name;
  int64_t data, size;  // its content
  int64_t end;         // where the next one starts
};

// Whether a block is a header with the right checksum.
bool is_tar_header(std::string_view block);

// False if `bytes` end within its headers. Its content is not looked at. Throws TarFault.
bool read_member(TarBytes& bytes, int64_t start, TarMember& member);

}  // namespace feedmill
