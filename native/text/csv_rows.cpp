#include "text/csv_rows.h"

#include <algorithm>

namespace feedmill {
namespace {

constexpr size_t kTailBytes = 16 << 10;

bool starts_field(std::string_view before, const CsvSyntax& syntax) {
  if (syntax.is_aligned() && !before.empty() && is_space_or_tab(before.back())) return true;
  while (syntax.spaced && !before.empty() && before.back() == ' ') before.remove_suffix(1);
  const size_t size = syntax.delimiter.size();
  return before.empty() || is_line_end(before.back()) ||
         (before.size() >= size && before.substr(before.size() - size) == syntax.delimiter);
}

// The end of the last row after `from`, or 0 if none is certain.
//
// An even run of quotes changes nothing. An odd run at a field's start opens or closes a quoted
// field. After any other odd run we are outside quotes, whatever came before, so a search can begin
// in the middle of the text.
size_t last_row_end(std::string_view text, size_t from, const CsvSyntax& syntax) {
  bool known = from == 0, inside = false;
  size_t found = 0;
  while (!known && from < text.size() && text[from - 1] == '"') ++from;
  while (from < text.size()) {
    const size_t run = std::min(text.find('"', from), text.size());
    if (known && !inside) {
      const size_t last = text.substr(from, run - from).find_last_of("\r\n");
      if (last != text.npos) found = from + last + 1;
    }
    from = std::min(text.find_first_not_of('"', run), text.size());
    if ((from - run) % 2 == 0) continue;
    const bool toggles = starts_field(text.substr(0, run), syntax);
    inside = toggles && !inside;
    known |= !toggles;
  }
  return found;
}

// The same by splitting every row: slower, but right for any kind of quoting.
size_t end_of_split_rows(std::string_view text, const CsvSyntax& syntax) {
  size_t found = 0;
  for (CsvRows rows(text, syntax); rows.next(0) && !rows.unclosed;) {
    if (is_line_end(rows.row.back())) found += rows.row.size();
  }
  return found;
}

}  // namespace

size_t whole_csv_rows(std::string_view text, const CsvSyntax& syntax) {
  // A final "\r" may be the first half of "\r\n".
  if (!text.empty() && text.back() == '\r') text.remove_suffix(1);
  if (syntax.quoting != Quoting::doubled) return end_of_split_rows(text, syntax);
  const size_t tail = text.size() > kTailBytes ? text.size() - kTailBytes : 0;
  const size_t found = last_row_end(text, tail, syntax);
  return found ? found : last_row_end(text, 0, syntax);
}

}  // namespace feedmill
