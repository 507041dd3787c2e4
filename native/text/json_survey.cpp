#include "text/json_survey.h"

#include <map>

#include "base/utf8.h"
#include "text/json_checker.h"

namespace feedmill {
namespace {

using std::string_view;

bool is_space(char c) { return c == ' ' || c == '\t' || is_line_end(c); }

// Just past the string that opens at `at`, or `end`.
const char* string_end(const char* at, const char* end) {
  at = unescaped_quote(at + 1, end);
  return at < end ? at + 1 : end;
}

// Calls `visit` with each good row, and counts the others. Bad rows also add to `shape`.
template <typename Visit>
void each_row(string_view text, const JsonRules& rules, bool is_utf8, JsonShape& shape,
              JsonSurvey& survey, Visit visit) {
  const char* const end = text.data() + text.size();
  JsonChecker checker(rules, end, shape);
  for (const char* at = text.data(); at < end;) {
    if (is_space(*at)) {
      ++at;
      continue;
    }
    // Files that were concatenated keep their byte order marks.
    if (*at != '{' && string_view(at, end - at).substr(0, 3) == kByteOrderMark) {
      at += kByteOrderMark.size();
      survey.plain = false;
      continue;
    }
    if (!rules.by_line && !survey.closed && (*at == ',' || *at == ']')) {
      survey.closed = *at++ == ']';
      continue;
    }
    try {
      if (survey.closed) throw JsonFault{"more", at};
      const string_view row(at, checker.check_row(at) - at);
      if (!is_utf8 && count_utf8(row).invalid) throw JsonFault{"encoding", at};
      for (at += row.size(); rules.by_line && at < end && !is_line_end(*at); ++at) {
        if (*at == ',') survey.plain = false;
        if (*at != ',' && !is_space(*at)) throw JsonFault{"more", at};
      }
      visit(row);
      ++survey.rows;
    } catch (const JsonFault& fault) {
      if (survey.faults++ == 0 || fault.is_limit) {
        survey.fault = fault.kind;
        survey.fault_at = fault.at;
      }
      if (fault.is_limit || !rules.skip || !rules.by_line) break;
      at = next_line(at, end);
    }
  }
  if (survey.faults || !rules.by_line) survey.plain = false;
}

struct TextPaths {
  int depth = -1;  // of the lists around the text, if a path ends here
  bool as_json = false;
  std::map<std::string, TextPaths, std::less<>> below;
};

// Copies a row that has been checked.
class RowRewriter {
 public:
  RowRewriter(string_view row, std::string& out)
      : at_(row.data()), end_(at_ + row.size()), out_(out) {}

  void value(const TextPaths* paths, int lists) {
    while (is_space(*at_)) ++at_;
    const bool is_text = paths && paths->depth == lists;
    if (!paths || is_text || (*at_ != '{' && *at_ != '[')) {
      return copy(is_text && (*at_ != '"' || paths->as_json) && *at_ != 'n');
    }
    const bool is_object = *at_ == '{';
    for (out_ += *at_++; *at_ != '}' && *at_ != ']';) {
      if (is_space(*at_)) {
        ++at_;
      } else if (*at_ == ',') {
        out_ += *at_++;
      } else {
        is_object ? value(key(*paths), 0) : value(paths, lists + 1);
      }
    }
    out_ += *at_++;
  }

 private:
  const TextPaths* key(const TextPaths& paths) {
    const string_view quoted(at_, string_end(at_, end_) - at_);
    out_.append(quoted) += ':';
    at_ = std::find(at_ + quoted.size(), end_, ':') + 1;
    const auto found = paths.below.find(json_unescaped(quoted.substr(1, quoted.size() - 2)));
    return found == paths.below.end() ? nullptr : &found->second;
  }

  // One value, with no space outside its strings.
  void copy(bool as_string) {
    if (as_string) out_ += '"';
    for (int depth = 0; at_ < end_ && (depth || (*at_ != ',' && *at_ != '}' && *at_ != ']'));) {
      const string_view token(at_, *at_ == '"' ? string_end(at_, end_) - at_ : 1);
      at_ += token.size();
      depth += (token[0] == '{' || token[0] == '[') - (token[0] == '}' || token[0] == ']');
      if (is_space(token[0])) continue;
      if (!as_string) {
        out_.append(token);
        continue;
      }
      for (const char* run = token.data(); run < at_;) {
        const char* const special = find_special(run, at_, '"', '\\', ' ');
        out_.append(run, special);
        if (special < at_) (out_ += '\\') += *special;
        run = special < at_ ? special + 1 : at_;
      }
    }
    if (as_string) out_ += '"';
  }

  const char* at_;
  const char* const end_;
  std::string& out_;
};

}  // namespace

JsonSurvey survey_json(string_view text, const JsonRules& rules, bool is_utf8) {
  JsonSurvey survey;
  each_row(text, rules, is_utf8, survey.shape, survey, [](string_view) {});
  if (!survey.faults || !rules.skip) return survey;
  // Again, so that the shape is that of the good rows alone.
  JsonSurvey good;
  JsonShape with_bad_rows;
  JsonChecker checker(rules, text.data() + text.size(), good.shape);
  each_row(text, rules, is_utf8, with_bad_rows, good,
           [&](string_view row) { checker.check_row(row.data()); });
  return good;
}

std::string tidy_json(string_view text, const JsonRules& rules,
                      const std::vector<JsonPath>& text_paths) {
  TextPaths root;
  for (const JsonPath& path : text_paths) {
    TextPaths* node = &root;
    for (const std::string& key : path.keys) node = &node->below[key];
    node->depth = path.depth;
    node->as_json = path.as_json;
  }
  std::string out;
  out.reserve(text.size() + text.size() / 4);
  JsonSurvey counts;
  each_row(text, rules, count_utf8(text).invalid == 0, counts.shape, counts, [&](string_view row) {
    if (text_paths.empty() && !count_line_ends(row.data(), row.data() + row.size())) {
      out.append(row);
    } else {
      RowRewriter(row, out).value(&root, 0);
    }
    out += '\n';
  });
  return out;
}

size_t whole_json_rows(string_view text) {
  const char* const end = text.data() + text.size();
  size_t found = 0;
  int64_t depth = 0;
  for (const char* at = text.data(); at < end;) {
    const char c = *at;
    at = c == '"' ? string_end(at, end) : at + 1;
    depth += (c == '{') - (c == '}');
    if (c == '}' && depth <= 0) found = at - text.data();
  }
  return found;
}

}  // namespace feedmill
