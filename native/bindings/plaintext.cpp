#include "bindings/plaintext.h"

#include "base/utf8.h"
#include "text/search.h"
#include "text/value_kinds.h"

namespace feedmill {
namespace {

nb::tuple count_characters(nb::handle data) {
  const Buffer buffer(data);
  const Utf8Counts counts = unlocked([&] { return count_utf8(text_of(buffer)); });
  return nb::make_tuple(counts.non_ascii, counts.invalid);
}

int64_t count_lines(nb::handle data) {
  const Buffer buffer(data);
  const char* const start = buffer.data<char>();
  return unlocked([&] { return count_line_ends(start, start + buffer.size()); });
}

uint32_t kind_of(nb::handle data) {
  const Buffer buffer(data);
  const std::string_view value = trimmed(text_of(buffer));
  return value.empty() ? 0 : value_kind(value);
}

const Binding binding([](nb::module_& module) {
  module.def("count_utf8", count_characters);
  module.def("count_line_ends", count_lines);
  module.def("value_kind", kind_of);
});

}  // namespace
}  // namespace feedmill
