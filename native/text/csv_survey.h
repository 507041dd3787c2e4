// One pass over whole CSV rows, to learn what they hold or to rewrite them for Arrow's parser.
#pragma once

#include "text/csv_rows.h"

namespace feedmill {

struct CsvRules {
  CsvSyntax syntax;
  size_t width;
  std::vector<std::string> nulls;
  bool nulls_in_text;  // the words are null in every column, and not just in typed ones
  bool keep_blank_rows;
  std::vector<std::string> thousands;  // the marks that group a number's digits, if any do
};

struct CsvColumn {
  uint32_t kinds = 0;
  int64_t typed = 0;  // this and `texts` stop counting once the column is certain to be text
  int64_t texts = 0;
  std::string_view first_text;
};

struct CsvSurvey {
  int64_t rows = 0;
  int64_t blank_rows = 0;  // left out, though they could be rows of nulls
  int64_t faults = 0;
  const char* fault = "";  // the first: "quote", "backslash", "encoding" or "width"
  std::string_view faulty_row;
  size_t faulty_width = 0;
  bool plain = true;  // Arrow would find the same rows and fields
  std::vector<CsvColumn> columns;
};

CsvSurvey survey_csv(std::string_view text, const CsvRules& rules, bool is_utf8);

// The rows that the survey counts, with commas between fields and nothing at all for a null.
// `roles` has a letter for each column: 't' text, 'f' float, 'v' any other value, '-' unwanted.
std::string tidy_csv(std::string_view text, const CsvRules& rules, std::string_view roles);

}  // namespace feedmill
