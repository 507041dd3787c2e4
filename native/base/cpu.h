// Which instructions the kernels may use, decided at run time.
#pragma once

#if defined(__x86_64__)
#define FEEDMILL_X86 1
// `flatten` inlines a kernel's whole portable body, so that it is compiled again for the target.
#define FEEDMILL_AVX2 __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt"), flatten))
#define FEEDMILL_AVX512                                                         \
  __attribute__((target("avx2,bmi,bmi2,lzcnt,popcnt,avx512f,avx512bw,avx512cd," \
                        "avx512dq,avx512vl,avx512vbmi,avx512vbmi2"),            \
                 flatten))
#endif

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the kernels assume little-endian words");

namespace feedmill {

// Each level includes those before it.
enum class Instructions { portable, crc, avx2, avx512 };

bool cpu_has(Instructions wanted);

// Lets tests run the code paths for older CPUs. Every path gives the same bytes.
void limit_instructions(Instructions most);

}  // namespace feedmill
