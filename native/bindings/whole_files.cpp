#include "files/whole_files.h"

#include "bindings/bindings.h"

namespace feedmill {
namespace {

nb::tuple read_files(nb::bytes folder, nb::handle names, nb::handle name_starts, nb::handle sizes,
                     nb::handle times, nb::handle content) {
  const Buffer text(names), starts(name_starts), lengths(sizes), stamps(times), out(content, true);
  const ListedFiles files{{folder.c_str(), folder.size()}, text.data<char>(),
                          starts.data<int64_t>(),          lengths.data<int64_t>(),
                          stamps.data<int64_t>(),          int64_t(lengths.size() / 8)};
  bool fits = starts.size() == lengths.size() + 8 && stamps.size() == lengths.size();
  uint64_t room = out.size();
  for (int64_t i = 0; fits && i < files.count; room -= files.sizes[i++]) {
    const uint64_t start = files.name_starts[i], end = files.name_starts[i + 1];
    fits = start <= end && end <= text.size() && uint64_t(files.sizes[i]) <= room;
  }
  if (!fits) throw std::invalid_argument("the files' names or sizes do not fit their buffers");
  FilesRead result;
  {
    const WithoutGil unlocked;
    result = read_whole_files(files, out.data());
  }
  return nb::make_tuple(result.count, result.error);
}

const Binding binding([](nb::module_& module) { module.def("read_whole_files", read_files); });

}  // namespace
}  // namespace feedmill
