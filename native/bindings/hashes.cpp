#include "bindings/bindings.h"
#include "hashing/crc32c.h"

namespace feedmill {
namespace {

uint32_t checksum(nb::handle data, uint32_t crc) {
  const Buffer bytes(data);
  const WithoutGil unlocked;
  return crc32c(bytes.data(), bytes.size(), crc);
}

const Binding binding([](nb::module_& module) {
  module.def("crc32c", checksum, nb::arg("data"), nb::arg("crc") = 0);
  module.def("crc32c_joined", crc32c_joined);
});

}  // namespace
}  // namespace feedmill
