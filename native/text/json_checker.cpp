#include "text/json_checker.h"

namespace feedmill {
namespace {

using std::string_view;

// The value of four hex digits, or -1.
int code_unit(const char* at, const char* end) {
  if (end - at < 4) return -1;
  int unit = 0;
  for (const char c : string_view(at, 4)) {
    const char lower = c | 0x20;
    if (!is_digit(c) && (lower < 'a' || lower > 'f')) return -1;
    unit = unit * 16 + (is_digit(c) ? c - '0' : lower - 'a' + 10);
  }
  return unit;
}

bool is_high_surrogate(int unit) { return unit >= 0xd800 && unit < 0xdc00; }
bool is_low_surrogate(int unit) { return unit >= 0xdc00 && unit < 0xe000; }

void append_utf8(int code, std::string& out) {
  const int more = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  out += char((more ? 0xff80 >> more : 0) | code >> 6 * more);
  for (int i = more - 1; i >= 0; --i) out += char(0x80 | (code >> 6 * i & 0x3f));
}

constexpr string_view kEscapes = "\"\\/bfnrt", kEscaped = "\"\\/\b\f\n\r\t";

}  // namespace

std::string json_unescaped(string_view content) {
  std::string out;
  const char* const end = content.data() + content.size();
  for (const char* at = content.data(); at < end; ++at) {
    if (*at != '\\') {
      out += *at;
    } else if (*++at != 'u') {
      out += kEscaped[kEscapes.find(*at)];
    } else {
      int code = code_unit(at + 1, end);
      at += 4;
      if (is_high_surrogate(code)) {
        code = 0x10000 + ((code - 0xd800) << 10) + (code_unit(at + 3, end) - 0xdc00);
        at += 6;
      }
      append_utf8(code, out);
    }
  }
  return out;
}

const char* JsonChecker::check_row(const char* start) {
  at_ = start;
  if (*at_ != '{') fail("row");
  value(&root_, 0);
  return at_;
}

bool JsonChecker::is_value(const char* start) {
  at_ = start;
  try {
    value(nullptr, 0);
  } catch (const JsonFault&) {
    return false;
  }
  peek();
  return at_ == end_;
}

void JsonChecker::value(JsonShape* shape, int depth) {
  const char first = peek();
  JsonShape* const inner = shape && !shape->opaque ? shape : nullptr;
  uint32_t kind;
  if (first == '{' || first == '[') {
    if (depth == kMostJsonDepth) fail("depth");
    first == '{' ? object(inner, depth + 1) : list(inner, depth + 1);
    kind = first == '{' ? kObject : kList;
  } else {
    kind = scalar();
  }
  if (shape) shape->kinds |= kind;
}

void JsonChecker::object(JsonShape* shape, int depth) {
  const char* const start = at_++;
  if (take('}')) return;
  size_t expected = 0;
  do {
    if (peek() != '"') fail("key");
    const char* const key_at = at_;
    const string_view key = string();
    JsonShape* const child = shape ? field(*shape, key, expected) : nullptr;
    if (child) {
      if (child->last_parent == start) throw JsonFault{"repeat", key_at};
      child->last_parent = start;
    }
    if (!take(':')) fail("colon");
    value(child, depth);
  } while (take(','));
  if (!take('}')) fail("brace");
}

void JsonChecker::list(JsonShape* shape, int depth) {
  ++at_;
  if (shape && !shape->item) shape->item = std::make_unique<JsonShape>();
  if (take(']')) return;
  do {
    value(shape ? shape->item.get() : nullptr, depth);
  } while (take(','));
  if (!take(']')) fail("bracket");
}

JsonShape* JsonChecker::field(JsonShape& parent, string_view key, size_t& expected) {
  std::string unescaped;
  if (key.find('\\') != key.npos) key = unescaped = json_unescaped(key);
  // Keys mostly come in the same order as in the rows before.
  if (expected >= parent.fields.size() || parent.fields[expected]->key != key) {
    const auto found = parent.places.find(key);
    expected = found == parent.places.end() ? parent.fields.size() : found->second;
  }
  if (expected == parent.fields.size()) {
    if (++keys_ > kMostJsonKeys) throw JsonFault{"keys", at_, true};
    JsonShape& child = *parent.fields.emplace_back(std::make_unique<JsonShape>());
    child.key = key;
    child.opaque = &parent == &root_ && std::count(rules_.opaque.begin(), rules_.opaque.end(), key);
    parent.places[child.key] = expected;
  }
  return parent.fields[expected++].get();
}

uint32_t JsonChecker::scalar() {
  const char* const start = at_;
  if (peek() == '"') return string(), kWords;
  const bool negative = take_word("-");
  if (at_ == end_ || !is_digit(*at_)) {
    if (!negative && take_word("null")) return 0;
    if (!negative && (take_word("true") || take_word("false"))) return kBool;
    // Not valid JSON, but Python writes them.
    if (take_word("Infinity") || (!negative && take_word("NaN"))) return kFloat | kNan;
    fail("value");
  }
  if (!take_word("0")) digits();
  if (take_word(".")) digits();
  if (take_word("e") || take_word("E")) {
    if (!take_word("-")) take_word("+");
    digits();
  }
  const uint32_t kind = number_kind({start, size_t(at_ - start)});
  return kind & (kPoint | kPointOrGroup) ? kFloat : kind;
}

string_view JsonChecker::string() {
  const char* const start = ++at_;
  while ((at_ = find_special(at_, end_, '"', '\\', ' ')) < end_ && *at_ == '\\') escape();
  if (at_ == end_ || *at_ != '"') fail("control");
  return {start, size_t(at_++ - start)};
}

void JsonChecker::escape() {
  if (++at_ < end_ && kEscapes.find(*at_) != kEscapes.npos) {
    ++at_;
    return;
  }
  const int unit = take_word("u") ? code_unit(at_, end_) : -1;
  if (unit < 0) fail("escape");
  at_ += 4;
  if (is_low_surrogate(unit)) fail("surrogate");
  if (!is_high_surrogate(unit)) return;
  if (!take_word("\\u") || !is_low_surrogate(code_unit(at_, end_))) fail("surrogate");
  at_ += 4;
}

char JsonChecker::peek() {
  for (; at_ < end_; ++at_) {
    if (*at_ != ' ' && *at_ != '\t' && (rules_.by_line || !is_line_end(*at_))) return *at_;
  }
  return '\0';
}

bool JsonChecker::take(char wanted) { return peek() == wanted && ++at_; }

bool JsonChecker::take_word(string_view word) {
  if (size_t(end_ - at_) < word.size() || string_view(at_, word.size()) != word) return false;
  at_ += word.size();
  return true;
}

void JsonChecker::digits() {
  if (at_ == end_ || !is_digit(*at_)) fail("value");
  while (at_ < end_ && is_digit(*at_)) ++at_;
}

void JsonChecker::fail(const char* kind) const {
  throw JsonFault{at_ == end_ || is_line_end(*at_) ? "unfinished" : kind, at_};
}

}  // namespace feedmill
