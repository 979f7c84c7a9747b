//! The i386 conventions: the System V i386 psABI, section 2.2, and Microsoft's x86 keywords.
//!
//! They preserve the same registers, and differ in which registers carry arguments and in who pops the rest.

use super::{Cleanup, Convention};
use crate::register::x86::{RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use crate::register::{LOW_VECTORS, Part, Register, RegisterSet};
use crate::target::Arch;
use crate::units::ByteSize;

const CDECL: Convention = Convention {
    id: "cdecl",
    name: "cdecl",
    arch: Arch::I386,
    preserved: RegisterSet::of(&[RBX, RBP, RSI, RDI]),
    preserved_in_words: "ebx, ebp, esi and edi",
    reserved: RegisterSet::EMPTY,
    integer_arguments: &[],
    vector_arguments: LOW_VECTORS.split_at(3).0,
    hidden_arguments: &[],
    results: RegisterSet::of(&[RAX, RDX, Register::x87(0), Register::x87(1)]).union(RegisterSet::vectors(
        0,
        1,
        Part::Rest,
    )),
    stack_alignment: ByteSize(16),
    red_zone: ByteSize(0),
    home_area: ByteSize(0),
    cleanup: Cleanup::CallerButResultPointer,
};

const WINDOWS_CDECL: Convention = Convention { stack_alignment: ByteSize(4), cleanup: Cleanup::Caller, ..CDECL };

const fn stdcall(base: Convention) -> Convention {
    Convention { id: "stdcall", name: "stdcall", cleanup: Cleanup::Callee, ..base }
}

const fn fastcall(base: Convention) -> Convention {
    Convention { id: "fastcall", name: "fastcall", integer_arguments: &[RCX, RDX], ..stdcall(base) }
}

const fn thiscall(base: Convention) -> Convention {
    Convention { id: "thiscall", name: "thiscall", integer_arguments: &[RCX], ..stdcall(base) }
}

const fn regparm(base: Convention) -> Convention {
    Convention { id: "regparm", name: "regparm", integer_arguments: &[RAX, RDX, RCX], cleanup: Cleanup::Caller, ..base }
}

pub const SYSTEM_V: &[&Convention] = &[&CDECL, &stdcall(CDECL), &fastcall(CDECL), &thiscall(CDECL), &regparm(CDECL)];

pub const WINDOWS: &[&Convention] = &[
    &WINDOWS_CDECL,
    &stdcall(WINDOWS_CDECL),
    &fastcall(WINDOWS_CDECL),
    &thiscall(WINDOWS_CDECL),
    &regparm(WINDOWS_CDECL),
];

const KERNEL_CDECL: Convention = Convention { stack_alignment: ByteSize(4), ..CDECL };

/// The kernel is built with `-mregparm=3` and keeps sp aligned to 4 bytes only.
pub const KERNEL: &[&Convention] = &[&regparm(KERNEL_CDECL), &KERNEL_CDECL];
