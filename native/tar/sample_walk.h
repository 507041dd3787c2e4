// Walks a tar's headers, and groups its members into samples by WebDataset's rules.
#pragma once

#include <array>
#include <unordered_map>
#include <vector>

#include "tar/member.h"

namespace feedmill {

constexpr size_t kMostTarFields = 10'000;

class SampleWalk {
 public:
  struct Place {
    int64_t row, offset, size;
  };

  struct Field {
    std::string extension;  // with its ASCII in lower case
    int64_t bytes = 0, largest = 0, last_row = -1;
    std::vector<Place> places;
  };

  // Whole samples, which can be read alone.
  struct Block {
    int64_t rows, start, stop, content_bytes;
  };

  struct Skipped {
    int64_t count = 0;
    std::string first;
  };
  enum Reason { kFolder, kLink, kSpecial, kHidden, kNoExtension, kMetadata, kReasons };

  // Samples are cut into blocks of at most `block_bytes`, or of one sample. With 0 they are not,
  // and the keys and places are kept instead.
  SampleWalk(int64_t start, int64_t block_bytes) : next(start), block_bytes_(block_bytes) {}

  // Takes each member that starts before `stop` and whose headers are there. Throws TarFault.
  void advance(TarBytes& bytes, int64_t stop);

  // Adds the last sample to the blocks.
  void end_sample();

  int64_t next;  // where the next header is due
  int64_t rows = 0;
  std::vector<Field> fields;
  std::vector<Block> blocks;
  std::array<Skipped, kReasons> skipped;
  std::string last_name;
  int64_t last_start = -1;
  int64_t zeros = 0;       // bytes of them since the last member
  int64_t first_gap = -1;  // the first end of an archive that more members follow
  std::string keys;
  std::vector<int64_t> key_offsets{0};

 private:
  void take(const TarMember& member);
  void skip(Reason reason, const std::string& name);
  Field& field(std::string_view extension, const TarMember& member);

  const int64_t block_bytes_;
  std::unordered_map<std::string, size_t> numbers_;
  std::string key_, lowered_;
  Block sample_{};
};

}  // namespace feedmill
