#include "rows/fold_layout.h"

namespace feedmill::fold {
namespace {

int64_t number_after(std::string_view format, size_t separator) {
  return std::atoll(format.data() + separator + 1);
}

int64_t width_of(const ArrowView& array) {
  const std::string_view format = array.format();
  if (array.is_one_of("cC")) return 1;
  if (array.is_one_of("sSe")) return 2;
  if (array.is_one_of("iIf")) return 4;
  if (array.is_one_of("lLg")) return 8;
  if (format[0] == 'w') return number_after(format, 1);
  if (format[0] == 'd') {
    const size_t last = format.rfind(',');
    return last == format.find(',') ? 16 : number_after(format, last) / 8;
  }
  if (format[0] != 't') array.refuse();
  if (format == "tin") return 16;
  return format == "tdD" || format == "tts" || format == "ttm" || format == "tiM" ? 4 : 8;
}

void add_columns(const ArrowView& array, std::vector<FoldColumn>& columns) {
  if (array.is_one_of("b")) {
    columns.push_back({FoldColumn::boolean, 0, false});
  } else if (array.is_one_of("uzUZ")) {
    columns.push_back({FoldColumn::varying, 1, array.is_one_of("UZ")});
  } else if (array.is_list()) {
    const auto role = array.format()[1] == 'w' ? FoldColumn::fixed_list : FoldColumn::list;
    const int64_t width = width_of(array.child(0, 0, 0));
    columns.push_back({FoldColumn::varying, width, array.format() != "+l", role});
    columns.push_back({FoldColumn::varying, 1, true, FoldColumn::null_flags});
  } else if (array.format() == "+s") {
    columns.push_back({FoldColumn::fixed, 0, false, FoldColumn::structure, array.child_count()});
    for (int64_t i = 0; i < array.child_count(); ++i) add_columns(array.field(i), columns);
  } else {
    columns.push_back({FoldColumn::fixed, width_of(array), false});
  }
}

}  // namespace

FoldLayout::FoldLayout(const ArrowView& batch) : fields(batch.child_count()) {
  for (int64_t i = 0; i < fields; ++i) add_columns(batch.field(i), columns);
  bits = columns.size();
  for (FoldColumn& column : columns) {
    if (column.shape == FoldColumn::boolean) column.at = bits++;
  }
  head = (bits + 7) / 8;
  for (FoldColumn& column : columns) {
    if (column.shape == FoldColumn::boolean) continue;
    column.at = head;
    head += column.shape == FoldColumn::fixed ? column.width : 1 + column.narrows();
    has_tail |= column.shape == FoldColumn::varying;
  }
}

void resize_items(const uint8_t* __restrict from, int64_t from_width, uint8_t* __restrict to,
                  int64_t to_width, int64_t count) {
  if (from_width == to_width) {
    std::copy_n(from, count * to_width, to);
    return;
  }
  visit_width(from_width, [=](auto in) {
    visit_width(to_width, [=](auto out) {
      for (int64_t i = 0; i < count; ++i) {
        store<decltype(out)>(to + i * sizeof out, load<decltype(in)>(from + i * sizeof in));
      }
    });
  });
}

}  // namespace feedmill::fold
