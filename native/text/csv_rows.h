// Splits CSV into rows and fields. A quote opens a field only at its start.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "text/search.h"

namespace feedmill {

// How a quote is written inside quotes: as "" or as \". With `none`, a quote is like any character.
enum class Quoting { doubled, backslash, none };

struct CsvSyntax {
  std::string delimiter;
  bool spaced = false;  // spaces after a delimiter are not part of the field
  Quoting quoting = Quoting::doubled;

  // Any run of spaces and tabs separates fields, and those at a line's ends are ignored.
  bool is_aligned() const { return spaced && delimiter == " "; }
};

struct CsvField {
  std::string_view text;  // if quoted, what lies between the quotes, with its own still escaped
  bool quoted;
};

class CsvRows {
 public:
  CsvRows(std::string_view text, const CsvSyntax& syntax)
      : syntax_(syntax), aligned_(syntax.is_aligned()), at_(text.data()), end_(at_ + text.size()) {}

  std::vector<CsvField> fields;
  std::string_view row;
  bool unclosed = false;     // this row has a quote that nothing closes; it is then one line long
  bool backslashed = false;  // this row seems to escape a quote as \", though quotes are doubled
  bool has_stray_quotes = false;  // some row so far has quotes that Arrow would read another way

  // Keeps at most `most` fields, so that one endless row cannot fill memory.
  bool next(size_t most) {
    if (at_ == end_) return false;
    const char* const start = at_;
    fields.clear();
    count_ = 0;
    unclosed = backslashed = false;
    for (;; at_ += syntax_.delimiter.size()) {
      const CsvField field = next_field();
      if (count_++ < most) fields.push_back(field);
      if (unclosed || at_ == end_ || is_line_end(*at_)) break;
    }
    if (aligned_ && count_ > 1 && !unclosed && is_space_or_tab(at_[-1])) {
      fields.resize(std::min(--count_, most));
    }
    at_ = next_line(unclosed ? start : at_, end_);
    row = {start, size_t(at_ - start)};
    return true;
  }

  size_t count() const { return count_; }

 private:
  bool at_field_end(const char* at) const {
    const std::string& delimiter = syntax_.delimiter;
    if (at == end_ || is_line_end(*at)) return true;
    if (*at != delimiter[0]) return aligned_ && *at == '\t';
    return delimiter.size() == 1 ||
           std::string_view(at, end_ - at).substr(0, delimiter.size()) == delimiter;
  }

  CsvField next_field() {
    while (syntax_.spaced && at_ < end_ && (*at_ == ' ' || (aligned_ && *at_ == '\t'))) ++at_;
    const char* const start = at_;
    if (at_ < end_ && *at_ == '"' && syntax_.quoting != Quoting::none) {
      const char* const close = closing_quote(at_ + 1);
      if (close == end_) return unclosed = true, CsvField{};
      for (at_ = close + 1; !at_field_end(at_) && *at_ == ' '; ++at_) has_stray_quotes = true;
      if (at_field_end(at_)) return {{start + 1, size_t(close - start - 1)}, true};
      // As in: "Yes" she said. The quotes are part of the text, unless they would swallow a line.
      has_stray_quotes = true;
      backslashed |= syntax_.quoting == Quoting::doubled && close[-1] == '\\';
      if (count_line_ends(start, close)) return unclosed = true, CsvField{};
    }
    const char first = syntax_.delimiter[0];
    while (!at_field_end(at_ = find_special(at_, end_, first, first, '\r' + 1))) ++at_;
    return {{start, size_t(at_ - start)}, false};
  }

  const char* closing_quote(const char* at) const {
    if (syntax_.quoting == Quoting::backslash) return unescaped_quote(at, end_);
    while ((at = find_special(at, end_, '"', '"', 0)) + 1 < end_ && at[1] == '"') at += 2;
    return at;
  }

  const CsvSyntax& syntax_;
  const bool aligned_;
  const char* at_;
  const char* const end_;
  size_t count_ = 0;
};

// The length of the whole rows in `text`, which starts at a row and may stop anywhere.
size_t whole_csv_rows(std::string_view text, const CsvSyntax& syntax);

}  // namespace feedmill
