#include "tar/member.h"

#include <optional>

namespace feedmill {
namespace {

using std::string_view;

// Of all the headers before one member's own. Extended attributes take the most.
constexpr int64_t kMostExtraBytes = 16 << 20;
// So that no sum of offsets overflows.
constexpr int64_t kMostSize = int64_t(1) << 56;

string_view up_to_null(string_view field) { return field.substr(0, field.find('\0')); }

// -1 for anything but digits.
int64_t number(string_view digits, int base) {
  int64_t value = 0;
  for (const char c : digits) {
    if (c < '0' || c >= '0' + base || (value = value * base + (c - '0')) > kMostSize) return -1;
  }
  return value;
}

// Octal, or GNU's base 256. -1 if it is neither.
int64_t numeric_field(string_view field) {
  if (field[0] == '\x80') {
    int64_t value = 0;
    for (const uint8_t byte : field.substr(1)) {
      if (value >= kMostSize >> 8) return -1;
      value = value << 8 | byte;
    }
    return value;
  }
  field = up_to_null(field);
  while (!field.empty() && field.front() == ' ') field.remove_prefix(1);
  while (!field.empty() && field.back() == ' ') field.remove_suffix(1);
  return number(field, 8);
}

template <typename Byte>
int sum_of(string_view block) {
  int sum = 8 * ' ';
  for (int i = 0; i < kTarBlock; ++i) sum += Byte(block[i]);
  for (int i = 148; i < 156; ++i) sum -= Byte(block[i]);
  return sum;
}

int64_t padded(int64_t size) { return (size + kTarBlock - 1) / kTarBlock * kTarBlock; }

// What extended headers say of the member that follows them.
struct Overrides {
  std::optional<std::string> name;
  std::optional<int64_t> size;
  bool is_sparse = false;
};

// Each record is "LENGTH key=value\n". False if one is not.
bool read_pax(string_view records, Overrides& found) {
  while (!records.empty() && records[0] != '\0') {
    const size_t space = records.find(' ');
    const int64_t length = space == records.npos ? -1 : number(records.substr(0, space), 10);
    if (length < int64_t(space) + 3 || length > int64_t(records.size())) return false;
    const string_view record = records.substr(space + 1, length - space - 2);
    const size_t equals = record.find('=');
    if (records[length - 1] != '\n' || equals == record.npos) return false;
    const string_view key = record.substr(0, equals), value = record.substr(equals + 1);
    if (key == "GNU.sparse.name" || (key == "path" && !(found.is_sparse && found.name))) {
      found.name = value;
    }
    if (key == "size" && *(found.size = value.empty() ? -1 : number(value, 10)) < 0) return false;
    found.is_sparse |= key.substr(0, 11) == "GNU.sparse.";
    records.remove_prefix(length);
  }
  return true;
}

void read_name(string_view header, std::string& name) {
  // GNU's format keeps times where ustar has the start of a long name.
  const bool is_gnu = header.substr(257, 6) == "ustar ";
  name = is_gnu ? "" : up_to_null(header.substr(345, 155));
  if (!name.empty()) name += '/';
  name += up_to_null(header.substr(0, 100));
}

TarMember::Kind kind_of(char type, string_view name) {
  const bool has_slash = !name.empty() && name.back() == '/';
  if (type == '5' || type == 'D' || (type == '\0' && has_slash)) return TarMember::kFolder;
  if (type == '0' || type == '\0' || type == '7') return TarMember::kFile;
  return type == '1' || type == '2' ? TarMember::kLink : TarMember::kSpecial;
}

}  // namespace

bool is_tar_header(string_view block) {
  if (int64_t(block.size()) < kTarBlock) return false;
  const int64_t stated = numeric_field(block.substr(148, 8));
  // Some old tars summed signed bytes.
  return stated > 0 && (stated == sum_of<uint8_t>(block) || stated == sum_of<int8_t>(block));
}

bool read_member(TarBytes& bytes, int64_t start, TarMember& member) {
  Overrides overrides;
  for (int64_t at = start;; at = member.end) {
    const string_view header = bytes.at(at, kTarBlock);
    if (int64_t(header.size()) < kTarBlock) return false;
    member.data = member.end = at + kTarBlock;
    if (at == start && header.find_first_not_of('\0') == header.npos) {
      member.kind = TarMember::kZeros;
      return true;
    }
    read_name(header, member.name);
    if (!is_tar_header(header)) throw TarFault{"checksum", at, member.name};
    if ((member.size = numeric_field(header.substr(124, 12))) < 0) {
      throw TarFault{"size", at, member.name};
    }
    const char type = header[156];
    if (string_view("LKxXg").find(type) == string_view::npos) {
      if (overrides.name) member.name = *overrides.name;
      if (overrides.is_sparse || type == 'S') throw TarFault{"sparse", start, member.name};
      member.kind = kind_of(type, member.name);
      // Links, devices and folders have no content, whatever size they state.
      const bool is_empty = member.kind == TarMember::kFolder || (type >= '1' && type <= '6');
      member.size = is_empty && type != 'D' ? 0 : overrides.size.value_or(member.size);
      member.end += padded(member.size);
      return true;
    }

    member.end += padded(member.size);
    if (member.end - start > kMostExtraBytes) throw TarFault{"extended", at, member.name};
    const string_view content = bytes.at(member.data, member.size);
    if (int64_t(content.size()) < member.size) return false;
    if (type == 'L') {
      if (!overrides.name) overrides.name = up_to_null(content);
    } else if (type != 'K') {
      Overrides global;
      if (!read_pax(content, type == 'g' ? global : overrides)) {
        throw TarFault{"extended", at, member.name};
      }
      // These would apply to all later members, so that no piece could be read alone.
      if (global.name || global.size || global.is_sparse) throw TarFault{"global", at, member.name};
      if (type == 'g' && at == start) {
        member.kind = TarMember::kGlobalHeader;
        return true;
      }
    }
  }
}

}  // namespace feedmill
