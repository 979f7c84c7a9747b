/* The values that a run puts in registers and in the stack. Each says where it came from.
   All are canonical and unmapped, so a general protection fault means a misaligned operand. */
#include <stdint.h>

typedef uintptr_t word;

#define TAGGED(low) ((word)(0x00005a5a00000000ull | (low)))
#define MARK(index) TAGGED(0xa0a0a0a0 + 0x1100 * (index))
#define NEVER_WRITTEN TAGGED(0xa1b1b1b0)
#define RESULT TAGGED(0xa2c2c2c0)
#define LOST(key) TAGGED(0xa3d30000 + 16 * (key))
#define KEYS 1024
#define JUNK LOST(KEYS)

static inline int is_spoiled(word value) { return value - LOST(0) <= JUNK - LOST(0); }

/* What a signal handler or a callee leaves in place of a value. A kept value can still be told by its key. */
static inline word spoiled(word value) {
    if (value - FIRST_KEPT < KEYS) return LOST(value - FIRST_KEPT);
    return is_spoiled(value) ? value : JUNK;
}

/* A return address may carry a signature. */
static inline word unsigned_address(word value) { return value & (word)0xffffffffffffull; }

/* On x86, `popf` can turn on single steps and alignment checks. The second lasts into a signal handler. */
#if defined __x86_64__ || defined __i386__
#define TRAPPING_FLAGS 0x44100
static __attribute__((noinline)) void clear_flags(void) { __asm__ volatile("push $0; popf" ::: "cc"); }
#else
#define TRAPPING_FLAGS 0
static inline void clear_flags(void) {}
#endif
