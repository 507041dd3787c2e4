// One pass over JSON objects, to check them and learn their shape, or to rewrite them for Arrow.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace feedmill {

constexpr int kMostJsonDepth = 50;
constexpr int kMostJsonKeys = 100'000;

struct JsonRules {
  bool by_line;  // one object a line; otherwise they may span lines, as in an array
  bool skip;     // go on after a bad line
  std::vector<std::string> opaque;  // top-level keys whose values' shapes do not matter
};

// All the values that were found at one path.
struct JsonShape {
  std::string key;
  uint32_t kinds = 0;
  std::unique_ptr<JsonShape> item;
  std::vector<std::unique_ptr<JsonShape>> fields;

  std::unordered_map<std::string_view, size_t> places;
  const char* last_parent = nullptr;  // the last object that had this key
  bool opaque = false;
};

struct JsonSurvey {
  int64_t rows = 0;
  int64_t faults = 0;
  const char* fault = "";  // the first; formats/jsonl/reader.py has a sentence for each
  const char* fault_at = nullptr;
  bool closed = false;  // a "]" ended the rows
  bool plain = true;    // Arrow would find the same rows
  JsonShape shape;
};

JsonSurvey survey_json(std::string_view text, const JsonRules& rules, bool is_utf8);

// The rows that the survey counts, one a line. A value at one of `text_paths` that is not a string
// becomes a string of its JSON. A path holds keys alone, and so reaches through lists; `depth`
// counts the lists at its end. With `as_json`, a string becomes a string of its JSON too.
struct JsonPath {
  std::vector<std::string> keys;
  int depth;
  bool as_json;
};
std::string tidy_json(std::string_view text, const JsonRules& rules,
                      const std::vector<JsonPath>& text_paths);

// The length of the whole objects in `text`, which starts between two and may stop anywhere.
size_t whole_json_rows(std::string_view text);

}  // namespace feedmill
