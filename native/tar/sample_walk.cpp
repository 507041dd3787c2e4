#include "tar/sample_walk.h"

#include <algorithm>

namespace feedmill {
namespace {

using std::string_view;

// A file or folder at the top that is named __so__.
bool is_metadata(string_view name) {
  const string_view top = name.substr(0, name.find('/'));
  return top.size() >= 4 && top.substr(0, 2) == "__" && top.substr(top.size() - 2) == "__";
}

}  // namespace

void SampleWalk::advance(TarBytes& bytes, int64_t stop) {
  TarMember member;
  for (; next < stop && read_member(bytes, next, member); next = member.end) {
    if (member.kind == TarMember::kZeros) {
      end_sample();
      zeros += kTarBlock;
      continue;
    }
    // An archive ends with two blocks of them, so this one was a header.
    if (zeros == kTarBlock) throw TarFault{"zeros", next - zeros, member.name};
    if (zeros && first_gap < 0) first_gap = next - zeros;
    zeros = 0;
    if (member.kind != TarMember::kGlobalHeader) take(member);
    last_name = member.name;
    last_start = next;
  }
}

void SampleWalk::take(const TarMember& member) {
  const string_view name = member.name;
  if (member.kind == TarMember::kFolder) return skip(kFolder, member.name);
  if (member.kind == TarMember::kLink) return skip(kLink, member.name);
  if (member.kind != TarMember::kFile) return skip(kSpecial, member.name);
  if (is_metadata(name)) return skip(kMetadata, member.name);
  const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
  if (dot == name.npos) return skip(kNoExtension, member.name);
  if (dot == base) return skip(kHidden, member.name);

  if (!sample_.rows || name.substr(0, dot) != key_) {
    end_sample();
    key_ = name.substr(0, dot);
    sample_ = {1, next, next, int64_t(dot)};
    ++rows;
    if (!block_bytes_) key_offsets.push_back(keys.append(key_).size());
  }
  Field& own = field(name.substr(dot + 1), member);
  if (own.last_row == rows - 1) throw TarFault{"repeat", next, member.name};
  own.last_row = rows - 1;
  own.bytes += member.size;
  own.largest = std::max(own.largest, member.size);
  if (!block_bytes_) own.places.push_back({rows - 1, member.data, member.size});
  sample_.stop = member.end;
  sample_.content_bytes += member.size + 4;
}

void SampleWalk::end_sample() {
  if (!sample_.rows) return;
  if (blocks.empty() || (block_bytes_ && sample_.stop - blocks.back().start > block_bytes_)) {
    blocks.push_back(sample_);
  } else {
    Block& last = blocks.back();
    last = {last.rows + 1, last.start, sample_.stop, last.content_bytes + sample_.content_bytes};
  }
  sample_ = {};
}

void SampleWalk::skip(Reason reason, const std::string& name) {
  if (!skipped[reason].count++) skipped[reason].first = name;
}

SampleWalk::Field& SampleWalk::field(string_view extension, const TarMember& member) {
  lowered_ = extension;
  for (char& c : lowered_) c += c >= 'A' && c <= 'Z' ? 'a' - 'A' : 0;
  if (const auto found = numbers_.find(lowered_); found != numbers_.end()) {
    return fields[found->second];
  }
  if (lowered_ == "__key__") throw TarFault{"repeat", next, member.name};
  if (fields.size() == kMostTarFields) throw TarFault{"fields", next, member.name};
  numbers_[lowered_] = fields.size();
  fields.emplace_back().extension = lowered_;
  return fields.back();
}

}  // namespace feedmill
