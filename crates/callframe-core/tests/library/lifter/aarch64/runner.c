/* Runs single instructions. Each case on standard input gives a state, and standard output gets the state after.
   A signal handler loads the state and saves it again, so every register is under the test's control. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { VECTOR = 32, PREDICATE = 4, WINDOW = 8192, PAGE = 4096, BRANCH_RANGE = 1 << 27 };
#define CODE ((uint32_t *)0x20000000)
#define DATA ((uint8_t *)0x40000000)

/* `word` is the instruction on the way in, and on the way out how many bytes of memory changed. */
static struct {
    uint64_t word, general[32], pc, flags, fpcr;
    uint8_t vectors[32][VECTOR], predicates[16][PREDICATE];
} state;
static uint8_t pattern[WINDOW], signal_stack[1 << 17];

static void *record(mcontext_t *context, uint32_t magic) {
    struct _aarch64_ctx *head = (void *)context->__reserved;
    while (head->magic != magic) {
        if (head->size == 0) abort();
        head = (void *)((char *)head + head->size);
    }
    return head;
}

static void move(void *in_context, void *in_state, size_t size, int loads) {
    memcpy(loads ? in_context : in_state, loads ? in_state : in_context, size);
}

static void exchange(mcontext_t *context, int loads) {
    struct fpsimd_context *simd = record(context, FPSIMD_MAGIC);
    char *sve = record(context, SVE_MAGIC);
    move(context->regs, state.general, sizeof state.general, loads);
    move(&context->pc, &state.pc, 8, loads);
    move(&context->pstate, &state.flags, 8, loads);
    move(&simd->fpcr, &state.fpcr, 4, loads);
    move(sve + SVE_SIG_ZREGS_OFFSET, state.vectors, sizeof state.vectors, loads);
    move(sve + SVE_SIG_PREGS_OFFSET(VECTOR / 16), state.predicates, sizeof state.predicates, loads);
    memset(sve + SVE_SIG_FFR_OFFSET(VECTOR / 16), 0xff, PREDICATE);
    for (int at = 0; loads && at < 32; at++) memcpy(&simd->vregs[at], state.vectors[at], 16);
}

static void report(mcontext_t *context) {
    static uint32_t changes[WINDOW];
    exchange(context, 0);
    state.word = 0;
    for (int at = memcmp(DATA, pattern, WINDOW) ? 0 : WINDOW; at < WINDOW; at++) {
        if (DATA[at] != pattern[at]) changes[state.word++] = at << 8 | DATA[at];
        DATA[at] = pattern[at];
    }
    fwrite(&state, sizeof state, 1, stdout);
    fwrite(changes, sizeof *changes, state.word, stdout);
}

static void next_case(int signal, siginfo_t *info, void *argument) {
    mcontext_t *context = &((ucontext_t *)argument)->uc_mcontext;
    if (signal != SIGUSR1) report(context);
    if (fread(&state, sizeof state, 1, stdin) != 1) exit(0);
    CODE[0] = state.word;
    __builtin___clear_cache((char *)CODE, (char *)(CODE + 1));
    exchange(context, 1);
}

int main(void) {
    /* Zeros are undefined instructions, so control stops wherever the one under test sends it. */
    int fixed = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS;
    mmap((char *)CODE - BRANCH_RANGE, 2L * BRANCH_RANGE, PROT_NONE, fixed, -1, 0);
    mprotect(CODE, PAGE, PROT_READ | PROT_WRITE | PROT_EXEC);
    mmap(DATA, WINDOW, PROT_READ | PROT_WRITE, fixed, -1, 0);
    if (fread(pattern, WINDOW, 1, stdin) != 1) return 1;
    memcpy(DATA, pattern, WINDOW);

    sigaltstack(&(stack_t){.ss_sp = signal_stack, .ss_size = sizeof signal_stack}, NULL);
    struct sigaction action = {.sa_sigaction = next_case, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    int signals[] = {SIGUSR1, SIGILL, SIGSEGV, SIGBUS, SIGTRAP};
    for (int at = 0; at < 5; at++) sigaction(signals[at], &action, NULL);
    raise(SIGUSR1);
    return 1;
}
