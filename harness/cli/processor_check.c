// Built for any x86-64 and run before all other initialisers, since those may already use AVX2.
#include <stdio.h>
#include <stdlib.h>

#ifdef __x86_64__
__attribute__((constructor(101))) static void require_avx2_and_fma(void) {
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return;
  (void)fputs(
      "parity: error: this processor lacks AVX2 or FMA\n"
      "  fix: use a processor from 2015 or later, or let the virtual machine expose both\n",
      stderr);
  _Exit(2);
}
#endif
