// Holds every library in one process to AVX2, on Linux with `cpuid_fault` in /proc/cpuinfo.
// ONNX Runtime has no setting for that. So CPUID is made to trap, and is answered here.
//
//   cc -shared -fPIC benchmarks/without_avx512.c -o build/without_avx512.so
//   LD_PRELOAD=build/without_avx512.so .venv/bin/python -m benchmarks.embed
#define _GNU_SOURCE
#include <asm/prctl.h>
#include <cpuid.h>
#include <signal.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

static long allow_cpuid(int is_allowed) {
  return syscall(SYS_arch_prctl, ARCH_SET_CPUID, is_allowed);
}

static void answer(int number, siginfo_t* fault, void* context) {
  greg_t* registers = ((ucontext_t*)context)->uc_mcontext.gregs;
  const unsigned char* instruction = (const unsigned char*)registers[REG_RIP];
  if (fault->si_code != SI_KERNEL || instruction[0] != 0x0f || instruction[1] != 0xa2) {
    signal(number, SIG_DFL);
    return;
  }
  unsigned leaf = registers[REG_RAX], subleaf = registers[REG_RCX], a, b, c, d;
  allow_cpuid(1);
  __cpuid_count(leaf, subleaf, a, b, c, d);
  allow_cpuid(0);
  // The bits for every part of AVX-512, AMX and AVX10.
  if (leaf == 7 && subleaf == 0) b &= ~0xdc230000u, c &= ~0x5842u, d &= ~0x3c0010cu;
  if (leaf == 7 && subleaf == 1) a &= ~0x20u, d &= ~0x80000u;
  registers[REG_RAX] = a, registers[REG_RBX] = b, registers[REG_RCX] = c, registers[REG_RDX] = d;
  registers[REG_RIP] += 2;
}

__attribute__((constructor)) static void start(void) {
  const struct sigaction action = {.sa_sigaction = answer, .sa_flags = SA_SIGINFO};
  if (sigaction(SIGSEGV, &action, NULL) || allow_cpuid(0)) {
    perror("CPUID cannot be made to trap");
    _exit(1);
  }
}
