#include "rows/records.h"

#include <algorithm>

namespace feedmill {
namespace {

// Signed integers need not be widened first, since a record stores only the bytes that sign
// extension cannot restore.
char working_kind(const ArrowView& batch, const std::vector<int64_t>& indices, char asked) {
  constexpr std::string_view by_size = "csil";
  size_t widest = 0;
  for (const int64_t index : indices) {
    if (index < 0 || index >= batch.child_count()) throw std::out_of_range("no such column");
    widest = std::max(widest, by_size.find(batch.field(index).format()[0]));
  }
  const size_t most = by_size.find(asked);
  return most != by_size.npos && widest < most ? by_size[widest] : asked;
}

}  // namespace

Records::Records(const ArrowView& batch, const std::vector<WantedGroup>& wanted)
    : rows_(batch.length()) {
  for (const auto& [asked, indices] : wanted) {
    const char kind = working_kind(batch, indices, asked);
    ColumnGroup& group = groups_.emplace_back(ColumnGroup{{}, size_of_kind(kind)});
    for (const int64_t index : indices) {
      const ExactNumbers& numbers =
          converted_.emplace_back(exact_numbers(batch.field(index), kind));
      if (numbers.bad_row >= 0 && (!fault || numbers.bad_row < fault->row)) {
        fault = Fault{groups_.size() - 1, group.columns.size(), numbers.bad_row};
      }
      group.columns.push_back(numbers.data);
    }
    widths_.push_back(fault ? group.size : narrowest_width(group, rows_));
  }
}

bool Records::widen_to(const std::vector<int>& least) {
  for (size_t i = 0; i < std::min(least.size(), widths_.size()); ++i) {
    widths_[i] = std::min(std::max(widths_[i], least[i]), groups_[i].size);
  }
  return widths_ == least;
}

int64_t Records::stride() const {
  int64_t bytes = 0;
  for (size_t i = 0; i < groups_.size(); ++i) bytes += widths_[i] * groups_[i].columns.size();
  return bytes;
}

void Records::write(uint8_t* out) const {
  for (size_t i = 0; i < groups_.size(); ++i) {
    pack_group(groups_[i], widths_[i], rows_, out, stride());
    out += widths_[i] * groups_[i].columns.size();
  }
}

}  // namespace feedmill
