#include "text/csv_survey.h"

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "text/value_kinds.h"

namespace feedmill {
namespace {

using std::string_view;

constexpr int64_t kEnoughTexts = 64;

class NullWords {
 public:
  explicit NullWords(const std::vector<std::string>& words) : words_(words) {
    for (const std::string& word : words) starts_[uint8_t(word[0])] = true;
  }

  bool has(string_view text) const {
    return starts_[text.empty() ? 0 : uint8_t(text[0])] &&
           std::find(words_.begin(), words_.end(), text) != words_.end();
  }

 private:
  const std::vector<std::string>& words_;
  std::array<bool, 256> starts_{};
};

bool is_blank(const CsvRows& rows) {
  const auto empty = [](const CsvField& field) {
    return !field.quoted && trimmed(field.text).empty();
  };
  return !rows.unclosed && rows.count() == rows.fields.size() &&
         std::all_of(rows.fields.begin(), rows.fields.end(), empty);
}

// Calls `visit` with the fields of each good row, and counts the others.
template <typename Visit>
void each_row(string_view text, const CsvRules& rules, bool is_utf8, CsvSurvey& survey,
              Visit visit) {
  CsvRows rows(text, rules.syntax);
  while (rows.next(2 * rules.width + 64)) {
    const bool fits = rows.count() == rules.width;
    if (is_blank(rows)) {
      // Arrow skips empty lines, and only those.
      const bool kept = fits && rules.keep_blank_rows;
      if (kept || !is_line_end(rows.row[0])) survey.plain = false;
      if (!kept) {
        survey.blank_rows += fits;
        continue;
      }
    }
    const char* const fault = rows.unclosed                              ? "quote"
                              : rows.backslashed                         ? "backslash"
                              : !is_utf8 && count_utf8(rows.row).invalid ? "encoding"
                              : !fits                                    ? "width"
                                                                         : nullptr;
    if (!fault) {
      ++survey.rows;
      visit(rows.fields);
    } else if (survey.faults++ == 0) {
      survey.fault = fault;
      survey.faulty_row = rows.row;
      survey.faulty_width = rows.count();
    }
  }
  if (rows.has_stray_quotes || survey.faults) survey.plain = false;
}

// Turns 1,234,567.8 into 1234567.8, stored in `kept`. Any other value, such as 1,23, is unchanged.
string_view without_thousands_marks(string_view value, const std::vector<std::string>& marks,
                                    std::string& kept) {
  const auto digits_end = [&](size_t from) {
    return std::min(value.find_first_not_of("0123456789", from), value.size());
  };
  for (const std::string& mark : marks) {
    const size_t sign = value.substr(0, 1) == "-";
    size_t at = digits_end(sign);
    if (at == sign || at - sign > 3 || value[sign] == '0') break;
    kept.assign(value.substr(0, at));
    while (value.substr(at, mark.size()) == mark &&
           digits_end(at + mark.size()) == at + mark.size() + 3) {
      kept.append(value.substr(at + mark.size(), 3));
      at += mark.size() + 3;
    }
    if (at == kept.size() || value.find(mark, at) != value.npos) continue;
    if (number_kind(kept.append(value.substr(at)))) return kept;
  }
  return value;
}

void note_value(const CsvField& field, const NullWords& nulls, const CsvRules& rules,
                std::string& scratch, CsvColumn& column) {
  const string_view value = trimmed(field.text);
  if (value.size() != field.text.size()) column.kinds |= kUntidy;
  if (value.empty() || nulls.has(value)) {
    if (field.quoted) column.kinds |= kUntidy;
    if (!value.empty() && !rules.nulls_in_text) column.kinds |= kNullWord;
    return;
  }
  // A later date may yet show whether the day or the month comes first.
  if (column.texts > kEnoughTexts && (column.kinds & (kWords | kDayOrMonthFirst)) == kWords) return;
  const string_view bare =
      rules.thousands.empty() ? value : without_thousands_marks(value, rules.thousands, scratch);
  if (bare.size() != value.size()) column.kinds |= kUntidy;
  const uint32_t kind = value_kind(bare);
  column.kinds |= kind;
  if (!(kind & (kSymbols | kWords))) {
    ++column.typed;
  } else if (column.texts++ == 0) {
    column.first_text = value;
  }
}

// `quoting` is how `text` escapes its quotes.
void append_quoted(string_view text, Quoting quoting, std::string& out) {
  out += '"';
  const char special = quoting == Quoting::backslash ? '\\' : '"';
  for (size_t at; quoting != Quoting::doubled && (at = text.find(special)) != text.npos;) {
    out.append(text.substr(0, at));
    const string_view pair = text.substr(at, 2);
    at += special == '\\' && (pair == "\\\"" || pair == "\\\\");
    out.append(text[at] == '"' ? 2 : 1, text[at]);
    text.remove_prefix(at + 1);
  }
  out.append(text) += '"';
}

}  // namespace

CsvSurvey survey_csv(string_view text, const CsvRules& rules, bool is_utf8) {
  CsvSurvey survey;
  survey.columns.resize(rules.width);
  // Arrow would take a first U+FEFF for a byte order mark, and drop it.
  survey.plain = rules.syntax.delimiter.size() == 1 && !rules.syntax.spaced &&
                 text.substr(0, 3) != kByteOrderMark &&
                 (rules.syntax.quoting == Quoting::doubled || text.find('"') == text.npos);
  // Arrow takes an empty field at the very end for a quoted one, if the field before it was.
  if (!text.empty() && text.back() == rules.syntax.delimiter[0]) survey.plain = false;
  std::string scratch;
  const NullWords nulls(rules.nulls);
  each_row(text, rules, is_utf8, survey, [&](const std::vector<CsvField>& fields) {
    for (size_t i = 0; i < rules.width; ++i) {
      const CsvField& field = fields[i];
      if (field.quoted && rules.nulls_in_text && nulls.has(field.text)) survey.plain = false;
      note_value(field, nulls, rules, scratch, survey.columns[i]);
    }
  });
  return survey;
}

std::string tidy_csv(string_view text, const CsvRules& rules, string_view roles) {
  std::string out, scratch;
  out.reserve(text.size() + text.size() / 2);
  CsvSurvey counts;
  const NullWords nulls(rules.nulls);
  const bool is_utf8 = count_utf8(text).invalid == 0;
  each_row(text, rules, is_utf8, counts, [&](const std::vector<CsvField>& fields) {
    for (size_t i = 0; i < rules.width; ++i) {
      const char role = roles[i];
      if (role == '-') continue;
      const bool is_text = role == 't';
      const string_view value = is_text ? fields[i].text : trimmed(fields[i].text);
      const bool is_null =
          (value.empty() && !(is_text && fields[i].quoted)) ||
          ((!is_text || rules.nulls_in_text) && nulls.has(value)) ||
          (role == 'v' && (value.back() | 0x20) == 'n' && value_kind(value) == kNan);
      if (!is_null) {
        append_quoted(is_text ? value : without_thousands_marks(value, rules.thousands, scratch),
                      fields[i].quoted ? rules.syntax.quoting : Quoting::none, out);
      }
      out += ',';
    }
    out.back() = '\n';
  });
  return out;
}

}  // namespace feedmill
