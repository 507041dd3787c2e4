#include <nanobind/stl/vector.h>

#include <deque>
#include <optional>

#include "bindings/bindings.h"
#include "hashing/crc32c.h"

namespace feedmill {
namespace {

uint32_t checksum(nb::handle data, uint32_t crc) {
  const Buffer bytes(data);
  // For less, handing the GIL over would take longer.
  std::optional<WithoutGil> unlocked;
  if (bytes.size() >= 64 << 10) unlocked.emplace();
  return crc32c(bytes.data(), bytes.size(), crc);
}

std::vector<uint32_t> running_checksums(nb::list parts, uint32_t crc) {
  std::deque<Buffer> buffers;
  for (const nb::handle part : parts) buffers.emplace_back(part);
  std::vector<uint32_t> found;
  const WithoutGil unlocked;
  for (const Buffer& each : buffers) found.push_back(crc = crc32c(each.data(), each.size(), crc));
  return found;
}

const Binding binding([](nb::module_& module) {
  module.def("crc32c", checksum, nb::arg("data"), nb::arg("crc") = 0);
  module.def("crc32c_running", running_checksums);
  module.def("crc32c_joined", crc32c_joined);
});

}  // namespace
}  // namespace feedmill
