#include "bindings/bindings.h"
#include "hashing/crc32c.h"
#include "hashing/fingerprint.h"

namespace feedmill {
namespace {

uint32_t checksum(nb::handle data, uint32_t crc) {
  const Buffer bytes(data);
  const WithoutGil unlocked;
  return crc32c(bytes.data(), bytes.size(), crc);
}

nb::object hash_array(nb::handle values, uint64_t buckets) {
  const ArrowInput input(values);
  nb::object hashes = allocate(input.view().length() * sizeof(int64_t));
  const Buffer out(hashes, true);
  {
    const WithoutGil unlocked;
    hash_to_buckets(input.view(), buckets, out.data<int64_t>());
  }
  return hashes;
}

const Binding binding([](nb::module_& module) {
  module.def("crc32c", checksum, nb::arg("data"), nb::arg("crc") = 0);
  module.def("crc32c_joined", crc32c_joined);
  module.def("hash_to_buckets", hash_array);
});

}  // namespace
}  // namespace feedmill
