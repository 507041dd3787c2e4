// Templates cannot choose their own target, so the kernels' text is included once for each.
#include "models/float_kernels.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "base/cpu.h"

#if defined(FEEDMILL_X86)
#include <immintrin.h>

namespace feedmill {
namespace {

size_t round_up(size_t count, size_t step) { return (count + step - 1) / step * step; }

namespace avx2 {
#define FEEDMILL_KERNEL __attribute__((target("avx2,fma"))) inline
using Vector = float __attribute__((vector_size(32)));
constexpr size_t kLanes = 8;

FEEDMILL_KERNEL Vector multiply_add(Vector a, Vector b, Vector c) {
  return _mm256_fmadd_ps(a, b, c);
}
FEEDMILL_KERNEL __m256i first_lanes(size_t count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
FEEDMILL_KERNEL Vector load_few(const float* from, size_t count) {
  return _mm256_maskload_ps(from, first_lanes(count));
}
FEEDMILL_KERNEL void store_few(float* to, size_t count, Vector x) {
  _mm256_maskstore_ps(to, first_lanes(count), x);
}
FEEDMILL_KERNEL Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }

#include "models/kernel_vectors.h"
// The rest build on that.
#include "models/kernel_attention.h"
#include "models/kernel_linear.h"
#include "models/kernel_norm.h"
#undef FEEDMILL_KERNEL
}  // namespace avx2

namespace avx512 {
#define FEEDMILL_KERNEL __attribute__((target("avx2,fma,avx512f"))) inline
using Vector = float __attribute__((vector_size(64)));
constexpr size_t kLanes = 16;

FEEDMILL_KERNEL Vector multiply_add(Vector a, Vector b, Vector c) {
  return _mm512_fmadd_ps(a, b, c);
}
FEEDMILL_KERNEL Vector load_few(const float* from, size_t count) {
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
}
FEEDMILL_KERNEL void store_few(float* to, size_t count, Vector x) {
  _mm512_mask_storeu_ps(to, (1u << count) - 1, x);
}
// GCC 12 warns of its own _mm512_max_ps.
FEEDMILL_KERNEL Vector larger(Vector a, Vector b) { return _mm512_maskz_max_ps(0xffff, a, b); }

#include "models/kernel_vectors.h"
// The rest build on that.
#include "models/kernel_attention.h"
#include "models/kernel_linear.h"
#include "models/kernel_norm.h"
#undef FEEDMILL_KERNEL
}  // namespace avx512

using Narrow = avx2::Linear<6, 2, false>;
// With 16 registers this gains a tenth, or loses as much while other work shares the core.
using NarrowWinograd = avx2::Linear<4, 2, true, 4, 2, 192>;
using Wide = avx512::Linear<12, 2, false>;
using Winograd = avx512::Linear<6, 3, true>;

constexpr FloatKernels kAvx2{Narrow::pack, Narrow::apply, avx2::attend, avx2::normalize};
constexpr FloatKernels kZen3{NarrowWinograd::pack, NarrowWinograd::apply, avx2::attend,
                             avx2::normalize};
constexpr FloatKernels kAvx512{Wide::pack, Wide::apply, avx512::attend, avx512::normalize};
constexpr FloatKernels kZen4{Winograd::pack, Winograd::apply, avx512::attend, avx512::normalize};

}  // namespace

const FloatKernels* float_kernels(bool as_on_intel) {
  if (!cpu_has(Instructions::avx2) || !__builtin_cpu_supports("fma")) return nullptr;
  // Skylake and Cascade Lake have all the AVX-512 that these need, but not all of that level's.
  const bool is_early = __builtin_cpu_supports("avx512f") && !__builtin_cpu_supports("avx512vbmi2");
  // AMD's adders lie idle beside their multipliers. Intel's share ports with them. Before Zen 3,
  // the first with VPCLMULQDQ, a core takes in too few instructions to feed both.
  const bool has_adders =
      __builtin_cpu_is("amd") && __builtin_cpu_supports("vpclmulqdq") && !as_on_intel;
  if (!is_early && !cpu_has(Instructions::avx512)) return has_adders ? &kZen3 : &kAvx2;
  return has_adders ? &kZen4 : &kAvx512;
}

}  // namespace feedmill
#else
const feedmill::FloatKernels* feedmill::float_kernels(bool) { return nullptr; }
#endif
