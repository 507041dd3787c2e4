#include "rows/token_lists.h"

#include <algorithm>

namespace feedmill {
namespace {

bool has_null(const ArrowView& array) {
  return array.validity().count(array.length()) < array.length();
}

}  // namespace

std::optional<IntegerLists> integer_lists(const ArrowView& array) {
  if (!array.is_list() || has_null(array)) return std::nullopt;
  IntegerLists lists{{}, array.offsets()};
  std::vector<int64_t>& offsets = lists.offsets;
  if (!std::is_sorted(offsets.begin(), offsets.end())) return std::nullopt;
  const int64_t first = offsets.front(), count = offsets.back() - first;
  const ArrowView items = array.child(0, count ? first : 0, count);
  for (int64_t& offset : offsets) offset -= first;
  const bool are_integers = visit_integers(items, [&](const auto* values) {
    lists.items = {reinterpret_cast<const uint8_t*>(values), items.format()[0]};
  });
  if (!are_integers || has_null(items)) return std::nullopt;
  return lists;
}

std::optional<std::vector<int64_t>> sample_offsets(const IntegerLists& lengths,
                                                   const std::vector<int64_t>& rows) {
  if (lengths.offsets.size() != rows.size()) return std::nullopt;
  std::vector<int64_t> offsets(lengths.offsets.back() + 1);
  widen_ids(lengths.items, offsets.size() - 1, offsets.data() + 1);
  for (size_t row = 1, at = 1; row < rows.size(); ++row) {
    for (; int64_t(at) <= lengths.offsets[row]; ++at) {
      if (offsets[at] < 0 || offsets[at] > rows[row] - offsets[at - 1]) return std::nullopt;
      offsets[at] += offsets[at - 1];
    }
    if (offsets[at - 1] != rows[row]) return std::nullopt;
  }
  return offsets;
}

}  // namespace feedmill
