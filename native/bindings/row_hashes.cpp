#include "bindings/bindings.h"
#include "hashing/hash_set.h"

namespace feedmill {
namespace {

void hash_spans(nb::handle data, nb::handle offsets, nb::handle out) {
  const Buffer bytes(data), ends(offsets), hashes(out, true);
  const size_t count = hashes.size() / sizeof(Hash128);
  if (ends.size() != (count + 1) * sizeof(int64_t)) {
    throw std::invalid_argument("there must be one offset more than there are hashes");
  }
  const WithoutGil unlocked;
  xxh3_128({bytes.data(), bytes.size()}, ends.data<int64_t>(), count, hashes.data<Hash128>());
}

void add(HashSet& set, nb::handle hashes, nb::handle is_new) {
  const Buffer input(hashes), flags(is_new, true);
  if (input.size() != flags.size() * sizeof(Hash128)) {
    throw std::invalid_argument("there must be one flag for each hash");
  }
  const WithoutGil unlocked;
  set.add(input.data<Hash128>(), flags.size(), flags.data());
}

const Binding binding([](nb::module_& module) {
  module.def("xxh3_128", hash_spans);
  nb::class_<HashSet>(module, "HashSet").def(nb::init<size_t>()).def("add", add);
});

}  // namespace
}  // namespace feedmill
