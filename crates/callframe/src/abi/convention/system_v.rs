//! System V AMD64 psABI, section 3.2.

use super::{Cleanup, Convention};
use crate::register::x86::{R8, R9, R10, R12, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use crate::register::{LOW_VECTORS, Part, Register, RegisterSet};
use crate::target::Arch;
use crate::units::ByteSize;

pub const SYSTEM_V: Convention = Convention {
    id: "sysv",
    name: "System V AMD64",
    arch: Arch::X86_64,
    preserved: RegisterSet::of(&[RBX, RBP]).union(RegisterSet::span(R12, R15)),
    preserved_in_words: "rbx, rbp and r12 to r15",
    reserved: RegisterSet::EMPTY,
    integer_arguments: &[RDI, RSI, RDX, RCX, R8, R9],
    vector_arguments: &LOW_VECTORS,
    hidden_arguments: &[RAX, R10],
    results: RegisterSet::of(&[RAX, RDX, Register::x87(0), Register::x87(1)]).union(RegisterSet::vectors(
        0,
        1,
        Part::Rest,
    )),
    stack_alignment: ByteSize(16),
    red_zone: ByteSize(128),
    home_area: ByteSize(0),
    cleanup: Cleanup::Caller,
};

/// Interrupts run on the kernel's own stack, so it has no red zone, and it keeps sp aligned to 8 bytes only.
pub const KERNEL: Convention = Convention {
    id: "kernel",
    name: "Linux kernel x86-64",
    vector_arguments: &[],
    stack_alignment: ByteSize(8),
    red_zone: ByteSize(0),
    ..SYSTEM_V
};
