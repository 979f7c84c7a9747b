//! Microsoft's "x64 calling convention".

use super::{Cleanup, Convention};
use crate::register::x86::{R8, R9, R12, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use crate::register::{LOW_VECTORS, Part, Register, RegisterSet};
use crate::target::Arch;
use crate::units::ByteSize;

pub const MICROSOFT_X64: Convention =
    Convention {
        id: "win64",
        name: "Microsoft x64",
        arch: Arch::X86_64,
        preserved: RegisterSet::of(&[RBX, RBP, RDI, RSI])
            .union(RegisterSet::span(R12, R15))
            .union(RegisterSet::vectors(6, 15, Part::High)),
        preserved_in_words: "rbx, rbp, rdi, rsi, r12 to r15 and xmm6 to xmm15",
        reserved: RegisterSet::EMPTY,
        integer_arguments: &[RCX, RDX, R8, R9],
        vector_arguments: LOW_VECTORS.split_at(4).0,
        hidden_arguments: &[],
        results: RegisterSet::of(&[RAX, RDX, Register::x87(0)]).union(RegisterSet::vectors(0, 1, Part::Rest)),
        stack_alignment: ByteSize(16),
        red_zone: ByteSize(0),
        home_area: ByteSize(32),
        cleanup: Cleanup::Caller,
    };
