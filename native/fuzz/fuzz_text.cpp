// Runs the CSV and JSON kernels on any bytes. What they rewrite must hold the rows they counted.

#include "base/utf8.h"
#include "fuzz/require.h"
#include "text/csv_survey.h"
#include "text/json_checker.h"
#include "text/json_survey.h"

namespace feedmill {
namespace {

void as_csv(std::string_view text, uint8_t choice, bool is_utf8) {
  const char* const delimiter = choice >= 192 ? " " : choice & 1 ? "::" : ",";
  const CsvSyntax syntax{delimiter, bool(choice & 2), Quoting(choice / 32 % 3)};
  CsvRules rules{syntax, 3, {"NA"}, bool(choice & 4), bool(choice & 8), {}};
  if (choice & 16) rules.thousands = {".", "\xc2\xa0"};
  const int64_t rows = survey_csv(text, rules, is_utf8).rows;
  require(whole_csv_rows(text, syntax) <= text.size(), "whole rows lie within the text");
  const CsvSurvey tidied =
      survey_csv(tidy_csv(text, rules, "tfv"), {{","}, 3, {}, false, true, {}}, true);
  require(tidied.rows == rows && !tidied.faults, "tidy CSV has the rows that were counted");
}

void as_json(std::string_view text, uint8_t choice, bool is_utf8) {
  JsonRules rules{bool(choice & 1), bool(choice & 2), {}};
  if (choice & 4) rules.opaque = {"b"};
  const int64_t rows = survey_json(text, rules, is_utf8).rows;
  require(whole_json_rows(text) <= text.size(), "whole objects lie within the text");
  JsonShape unused;
  JsonChecker(rules, text.data() + text.size(), unused).is_value(text.data());
  std::vector<JsonPath> paths;
  if (choice & 8) paths = {{{"a"}, choice >> 4 & 1, bool(choice & 32)}, {{"b", "c"}, 0, false}};
  const JsonSurvey tidied =
      survey_json(tidy_json(text, rules, paths), {true, false, rules.opaque}, true);
  require(tidied.rows == rows && !tidied.faults, "tidy JSON has the rows that were counted");
}

}  // namespace
}  // namespace feedmill

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace feedmill;
  if (size == 0) return 0;
  const std::string_view text(reinterpret_cast<const char*>(data) + 1, size - 1);
  const bool is_utf8 = count_utf8(text).invalid == 0;
  as_csv(text, data[0], is_utf8);
  as_json(text, data[0], is_utf8);
  return 0;
}
