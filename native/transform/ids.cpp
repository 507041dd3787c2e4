#include "hashing/fingerprint.h"
#include "transform/kernels.h"

namespace feedmill::kernels {
namespace {

// TensorFlow's default key for crosses, and the factor of its FingerprintCat64.
constexpr uint64_t kCrossKey = 0xdecafcaffe, kFactor = 0xc6a4a7935bd1e995;

inline uint64_t joined(uint64_t so_far, uint64_t next) {
  const auto folded = [](uint64_t bits) { return bits ^ bits >> 47; };
  const uint64_t both = so_far ^ kFactor ^ folded(next * kFactor) * kFactor;
  return folded(folded(both * kFactor) * kFactor);
}

}  // namespace

Kernel hash(uint64_t buckets) {
  return [=](const Inputs& inputs, FlatArray& out) {
    hash_to_buckets(inputs.at(0), buckets, values_as<int64_t>(out, 'l'));
    out.set_nulls_of(inputs[0]);
  };
}

Kernel cross(uint64_t buckets) {
  if (buckets == 0) throw std::invalid_argument("buckets must be positive");
  return [=](const Inputs& inputs, FlatArray& out) {
    uint64_t* hashes = values_as<uint64_t>(out, 'l');
    const int64_t count = out.length();
    std::fill_n(hashes, count, kCrossKey);
    const auto add_bytes = [&](auto get) {
      for (int64_t i = 0; i < count; ++i) {
        hashes[i] = joined(hashes[i], fingerprint64(get(i).data, get(i).size));
      }
    };
    const auto add_integers = [&](const auto* numbers) {
      for (int64_t i = 0; i < count; ++i) hashes[i] = joined(hashes[i], numbers[i]);
    };
    for (const ArrowView& input : inputs) {
      if (!visit_bytes(input, add_bytes) && !visit_integers(input, add_integers)) input.refuse();
    }
    for (int64_t i = 0; i < count; ++i) hashes[i] %= buckets;
    for (const ArrowView& input : inputs) out.set_nulls_of(input);
  };
}

Kernel find(const ArrowView& values) {
  return [index = std::make_shared<ValueIndex>(values)](const Inputs& inputs, FlatArray& out) {
    index->find(inputs.at(0), values_as<int64_t>(out, 'l'));
  };
}

}  // namespace feedmill::kernels
