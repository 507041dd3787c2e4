// FarmHash's Fingerprint64, the function behind tf.strings.to_hash_bucket_fast.
#pragma once

#include "base/arrow_view.h"
#include "base/bytes.h"

namespace feedmill {

uint64_t fingerprint64(const uint8_t* data, size_t size);

// Writes each value's fingerprint modulo `buckets`. Integers count as their decimal text.
// What is written for a null is unspecified.
void hash_to_buckets(const ArrowView& values, uint64_t buckets, int64_t* out);

}  // namespace feedmill
