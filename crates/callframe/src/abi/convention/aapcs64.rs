//! The Procedure Call Standard for the Arm 64-bit Architecture, section 6, with its variants and Apple's changes.

use super::{Cleanup, Convention};
use crate::register::aarch64::x;
use crate::register::{LOW_VECTORS, Part, Register, RegisterSet};
use crate::target::Arch;
use crate::units::ByteSize;

const PRESERVED_GENERAL: RegisterSet = RegisterSet::span(x(19), x(29));
const RESULTS_GENERAL: RegisterSet = RegisterSet::of(&[x(0), x(1)]);

pub const BASE: Convention = Convention {
    id: "aapcs64",
    name: "AAPCS64",
    arch: Arch::Aarch64,
    preserved: PRESERVED_GENERAL.union(RegisterSet::vectors(8, 15, Part::Low)),
    preserved_in_words: "x19 to x29 and the low 64 bits of v8 to v15",
    reserved: RegisterSet::EMPTY,
    integer_arguments: &[x(0), x(1), x(2), x(3), x(4), x(5), x(6), x(7)],
    vector_arguments: &LOW_VECTORS,
    hidden_arguments: &[x(8)],
    results: RESULTS_GENERAL.union(RegisterSet::vectors(0, 3, Part::High)),
    stack_alignment: ByteSize(16),
    red_zone: ByteSize(0),
    home_area: ByteSize(0),
    cleanup: Cleanup::Caller,
};

/// `aarch64_vector_pcs`, from the vector function ABI.
pub const VECTOR: Convention = Convention {
    id: "aapcs64-vector",
    name: "AAPCS64 (vector)",
    preserved: PRESERVED_GENERAL.union(RegisterSet::vectors(8, 23, Part::High)),
    preserved_in_words: "x19 to x29 and all 128 bits of v8 to v23",
    ..BASE
};

/// For a function that takes or returns a scalable vector or predicate.
pub const SVE: Convention = Convention {
    id: "aapcs64-sve",
    name: "AAPCS64 (SVE)",
    preserved: PRESERVED_GENERAL
        .union(RegisterSet::vectors(8, 23, Part::Rest))
        .union(RegisterSet::span(Register::predicate(4), Register::predicate(15))),
    preserved_in_words: "x19 to x29, z8 to z23 and p4 to p15",
    results: RESULTS_GENERAL
        .union(RegisterSet::vectors(0, 7, Part::Rest))
        .union(RegisterSet::span(Register::predicate(0), Register::predicate(3))),
    ..BASE
};

/// From "Writing ARM64 code for Apple platforms".
pub const APPLE: Convention = Convention {
    id: "apple",
    name: "Apple arm64",
    reserved: RegisterSet::of(&[x(18)]),
    red_zone: ByteSize(128),
    ..BASE
};

/// From Microsoft's "Overview of ARM64 ABI conventions": x18 points at the thread environment block.
pub const WINDOWS: Convention =
    Convention { id: "win-arm64", name: "Windows ARM64", reserved: RegisterSet::of(&[x(18)]), ..BASE };
