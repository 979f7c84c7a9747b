//! The frames that Linux builds to run a signal handler.
//!
//! A handler returns to a few instructions that ask the kernel to restore the interrupted registers. They are
//! recognised by their bytes, since they may be in the C library, the vDSO or a page of qemu's, with or without a table.

use crate::base::target::Arch;
use crate::base::units::Address;
use crate::process::{Memory, Registers};

pub(super) struct Trampoline {
    instructions: &'static [&'static [u8]],
    /// For each instruction, the distance from sp to the first saved register.
    context: &'static [u64],
}

const X86_64: &[Trampoline] = &[
    // mov rax, SYS_rt_sigreturn; syscall. A ucontext is at sp.
    Trampoline { instructions: &[b"\x48\xc7\xc0\x0f\0\0\0", b"\x0f\x05"], context: &[40, 40] },
    Trampoline { instructions: &[b"\xb8\x0f\0\0\0", b"\x0f\x05"], context: &[40, 40] },
];

const I386: &[Trampoline] = &[
    // pop eax; mov eax, SYS_sigreturn; int 0x80. A sigcontext follows the signal's number.
    Trampoline { instructions: &[b"\x58", b"\xb8\x77\0\0\0", b"\xcd\x80"], context: &[4, 0, 0] },
    // mov eax, SYS_rt_sigreturn; int 0x80. A ucontext follows three arguments and a siginfo.
    Trampoline { instructions: &[b"\xb8\xad\0\0\0", b"\xcd\x80"], context: &[12 + 128 + 20; 2] },
];

/// A ucontext follows a siginfo, and its registers follow the fault address.
pub(super) const AARCH64_CONTEXT: u64 = 128 + 176 + 8;

const AARCH64: &[Trampoline] = &[
    // mov x8, SYS_rt_sigreturn; svc 0.
    Trampoline { instructions: &[b"\x68\x11\x80\xd2", b"\x01\0\0\xd4"], context: &[AARCH64_CONTEXT; 2] },
];

/// If `pc` is in a trampoline, the distance from sp to the saved registers. `holds` says if code is at an address.
pub(super) fn context_offset(arch: Arch, pc: Address, holds: impl Fn(Address, &[u8]) -> bool) -> Option<u64> {
    let trampolines = match arch {
        Arch::X86_64 => X86_64,
        Arch::I386 => I386,
        Arch::Aarch64 => AARCH64,
    };
    trampolines.iter().find_map(|Trampoline { instructions, context }| {
        let code = instructions.concat();
        let start = |done: usize| pc.offset(-(instructions[..done].concat().len() as i64));
        (0..instructions.len()).find(|&done| holds(start(done), &code)).map(|done| context[done])
    })
}

pub(super) fn interrupted_registers(arch: Arch, memory: &dyn Memory, context: Address) -> Option<Registers> {
    let words = if arch == Arch::Aarch64 { 33 } else { 17 };
    Registers::from_signal_context(arch, &memory.bytes(context, words * usize::from(arch.word_size()))?)
}
