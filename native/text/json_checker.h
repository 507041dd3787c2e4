// Checks one JSON object strictly, and adds what it holds to a shape.
#pragma once

#include <algorithm>

#include "text/json_survey.h"
#include "text/search.h"
#include "text/value_kinds.h"

namespace feedmill {

struct JsonFault {
  const char* kind;
  const char* at;
  bool is_limit = false;
};

class JsonChecker {
 public:
  JsonChecker(const JsonRules& rules, const char* end, JsonShape& root)
      : rules_(rules), end_(end), root_(root) {}

  // Gives the object's end, or throws JsonFault.
  const char* check_row(const char* start);

  // Whether all up to the end is one value, of any kind.
  bool is_value(const char* start);

 private:
  void value(JsonShape* shape, int depth);
  void object(JsonShape* shape, int depth);
  void list(JsonShape* shape, int depth);
  uint32_t scalar();
  std::string_view string();
  void escape();
  JsonShape* field(JsonShape& parent, std::string_view key, size_t& expected);
  char peek();
  bool take(char wanted);
  bool take_word(std::string_view word);
  void digits();
  [[noreturn]] void fail(const char* kind) const;

  const JsonRules& rules_;
  const char* at_ = nullptr;
  const char* const end_;
  JsonShape& root_;
  int keys_ = 0;
};

// The characters that a checked string's content stands for, in UTF-8.
std::string json_unescaped(std::string_view content);

}  // namespace feedmill
