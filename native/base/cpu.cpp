#include "base/cpu.h"

#include <algorithm>
#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace feedmill {
namespace {

Instructions detect() {
#if defined(FEEDMILL_X86)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("sse4.2")) return Instructions::portable;
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("bmi2")) return Instructions::crc;
  // Every CPU with VBMI2 has the earlier parts of AVX-512 too.
  return __builtin_cpu_supports("avx512vbmi2") ? Instructions::avx512 : Instructions::avx2;
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_CRC32 ? Instructions::crc : Instructions::portable;
#elif defined(__aarch64__) && defined(__APPLE__)
  return Instructions::crc;
#else
  return Instructions::portable;
#endif
}

const Instructions detected = detect();
std::atomic<Instructions> allowed{detected};

}  // namespace

bool cpu_has(Instructions wanted) { return wanted <= allowed.load(std::memory_order_relaxed); }

void limit_instructions(Instructions most) { allowed = std::min(most, detected); }

}  // namespace feedmill
