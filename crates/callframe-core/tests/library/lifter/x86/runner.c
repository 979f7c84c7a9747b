/* Runs one instruction at a time on this processor. A signal handler loads each state, sets the trap flag, and
 * reads the state that the next signal brings. machine.rs has the same layout. */
#define _GNU_SOURCE
#include <cpuid.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { CODE = 0x11100000, DATA = 0x12300000, WINDOW = 4096, TRAP_FLAG = 0x100 };

struct state {
    uint8_t code[16];
    uint64_t pc, flags, x87_status, x87_control, mxcsr, general[16], masks[8];
    uint8_t vectors[32][32];
};

#ifdef __x86_64__
#define LEGACY_CONTROL cwd
#define LEGACY_STATUS swd
enum { PC = REG_RIP, LEGACY_X87 = 0, COUNT = 16 };
static const int general[] = {REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP, REG_RSI, REG_RDI,
                              REG_R8,  REG_R9,  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
#else
#define LEGACY_CONTROL cw
#define LEGACY_STATUS sw
enum { PC = REG_EIP, LEGACY_X87 = 112, COUNT = 8 };
static const int general[] = {REG_EAX, REG_ECX, REG_EDX, REG_EBX, REG_ESP, REG_EBP, REG_ESI, REG_EDI};
#endif

static uint8_t memory[WINDOW], handler_stack[1 << 17];
static struct state state;
static unsigned offsets[8], running;

/* Moves a part of the XSAVE area. One whose bit in the header is clear is all zeros. */
static void move(uint8_t *area, int part, unsigned at, void *ours, unsigned size) {
    uint64_t *present = (uint64_t *)(area + 512);
    if (part > 1 && !offsets[part]) return;
    if (!running) memcpy(area + offsets[part] + at, ours, size), *present |= 1u << part;
    else if (*present >> part & 1) memcpy(ours, area + offsets[part] + at, size);
    else memset(ours, 0, size);
}

static void move_vectors(uint8_t *area) {
    for (int at = 0; at < COUNT; at++) {
        move(area, 1, 160 + 16 * at, state.vectors[at], 16);
        move(area, 2, 16 * at, state.vectors[at] + 16, 16);
        if (COUNT == 16) move(area, 7, 64 * at, state.vectors[16 + at], 32);
    }
    move(area, 5, 0, state.masks, sizeof state.masks);
}

static void step(int signal, siginfo_t *info, void *context) {
    mcontext_t *machine = &((ucontext_t *)context)->uc_mcontext;
    uint8_t *area = (uint8_t *)machine->fpregs + LEGACY_X87;
    uint16_t *x87 = (uint16_t *)area;
    uint32_t *mxcsr = (uint32_t *)(area + 24);
    if (running) {
        state.pc = signal == SIGTRAP ? (uintptr_t)machine->gregs[PC] : CODE;
        state.flags = machine->gregs[REG_EFL];
        state.x87_control = x87[0], state.x87_status = x87[1], state.mxcsr = *mxcsr;
        for (int at = 0; at < COUNT; at++) state.general[at] = (uintptr_t)machine->gregs[general[at]];
        move_vectors(area);
        fwrite(&state, sizeof state, 1, stdout);
        fwrite((void *)DATA, WINDOW, 1, stdout);
    }
    running = 0;
    if (fread(&state, sizeof state, 1, stdin) != 1) exit(0);
    memcpy((void *)DATA, memory, WINDOW);
    memcpy((void *)CODE, state.code, sizeof state.code);
    machine->gregs[PC] = CODE;
    machine->gregs[REG_EFL] = state.flags | TRAP_FLAG;
    machine->fpregs->LEGACY_CONTROL = x87[0] = state.x87_control;
    machine->fpregs->LEGACY_STATUS = x87[1] = state.x87_status;
    *mxcsr = state.mxcsr, area[512] |= 1;
    for (int at = 0; at < COUNT; at++) machine->gregs[general[at]] = state.general[at];
    move_vectors(area);
    running = 1;
}

int main(void) {
    unsigned enabled, unused;
    __asm__("xgetbv" : "=a"(enabled), "=d"(unused) : "c"(0));
    for (int part = 2; part < 8; part++)
        if (enabled >> part & 1) __cpuid_count(13, part, unused, offsets[part], unused, unused);
    int placed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    mmap((void *)CODE, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, placed, -1, 0);
    mmap((void *)DATA, WINDOW, PROT_READ | PROT_WRITE, placed, -1, 0);
    if (fread(memory, WINDOW, 1, stdin) != 1) return 1;

    sigaltstack(&(stack_t){.ss_sp = handler_stack, .ss_size = sizeof handler_stack}, 0);
    const int signals[] = {SIGTRAP, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (int at = 0; at < 5; at++)
        sigaction(signals[at], &(struct sigaction){.sa_sigaction = step, .sa_flags = SA_SIGINFO | SA_ONSTACK}, 0);
    return raise(SIGTRAP);
}
