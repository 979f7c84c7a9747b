//! Seeded instruction words, and states that let most of them run.

use callframe_core::base::register::{Bank, Part, Register};
use fastrand::Rng;

use super::machine::{CODE, DATA, State, WINDOW};

/// A group of encodings: the bits that are fixed, their values, and the group's share of the cases.
pub type Group = (u32, u32, usize);

pub const BASE: &[Group] = &[
    (0x1c00_0000, 0x1000_0000, 6), // with an immediate
    (0x1e00_0000, 0x0a00_0000, 4), // with a shifted or extended register
    (0x1fe0_0000, 0x1a00_0000, 1), // with carry
    (0x1f20_0800, 0x1a00_0000, 2), // conditional, and two sources
    (0x7ffe_0000, 0x5ac0_0000, 1), // one source
    (0x7f00_0000, 0x1b00_0000, 1), // multiplies
    (0x5c00_0000, 0x1400_0000, 1), // branches
    (0xff00_0000, 0x5400_0000, 1), // conditional branches
    (0xfe9f_f000, 0xd61f_0000, 1), // branches to a register
    (0xffff_f81f, 0xd503_201f, 1), // hints
    (0xffdf_f9e0, 0xd51b_4000, 1), // the flags and FPCR
];

pub const MEMORY: &[Group] = &[
    (0x3b38_0000, 0x3900_0000, 2), // unsigned offsets
    (0x3b00_0000, 0x3800_0000, 6), // other single registers, and atomics
    (0x3a00_0000, 0x2800_0000, 3), // pairs
    (0x3f00_7c00, 0x0800_7c00, 1), // exclusives
    (0x3fa0_0000, 0x0820_0000, 1), // exclusive pairs
    (0x3f00_0000, 0x1900_0000, 2), // ordered and tagged
    (0xbe00_0000, 0x0c00_0000, 3), // structures
];

pub const VECTOR: &[Group] = &[
    (0x5e00_0000, 0x1e00_0000, 2), // floating point
    (0x7f20_0000, 0x1e20_0000, 2),
    (0x7f26_fc00, 0x1e26_0000, 1), // moves between banks
    (0x9e00_0000, 0x0e00_0000, 10),
    (0x9f26_0c00, 0x0e20_0800, 3), // two registers
    (0x9fe0_8400, 0x0e00_0400, 1), // lanes
    (0x9ff8_0400, 0x0f00_0400, 1), // immediates
    (0xbfe0_8400, 0x2e00_0000, 1), // ext
    (0xde00_0000, 0x5e00_0000, 4), // scalars
    (0xef00_8000, 0x4e00_0000, 1), // cryptography
    (0xff00_0000, 0xce00_0000, 1),
];

pub const SCALABLE: &[Group] = &[
    (0x9e00_0000, 0x0400_0000, 14),
    (0xff00_0000, 0x2500_0000, 3), // predicates
    (0xff20_c000, 0x0420_4000, 1), // addvl
    (0xff20_c3e0, 0x0420_c3e0, 1), // counts of elements
    (0x9e00_0000, 0x8400_0000, 7), // memory
    (0x9fff_a000, 0x8580_0000, 1), // ldr and str
];

pub fn word(random: &mut Rng, (mask, pattern, _): Group) -> u32 {
    let mut word = random.u32(..);
    // Idioms and aliases need registers that are equal, or fields that are all zeros or all ones.
    for (field, other) in [(0, 5), (10, 0), (16, 5), (5, 16)] {
        let special = [0, 31, 31, word >> other & 31];
        if let Some(special) = special.get(random.usize(..20)) {
            word = word & !(31 << field) | special << field;
        }
    }
    word & !mask | pattern
}

pub fn state(random: &mut Rng, word: u32) -> State {
    let pointer = |random: &mut Rng| u128::from(DATA + WINDOW as u64 / 2 + 32 * random.u64(..8));
    let mut registers = std::array::from_fn(|index| value(random, Register::from_index(index)));
    let accesses_memory = word & 0x0a00_0000 == 0x0800_0000 || word & 0x9e00_0000 == 0x8400_0000;
    if accesses_memory {
        registers[word as usize >> 16 & 31] = random.u128(..8);
    }
    if accesses_memory || word >> 25 == 0x6b {
        registers[word as usize >> 5 & 31] = pointer(random);
    }
    // The lifter takes `ld1d` and `st1d` of z8 to z15 for a save and a restore, whose predicate is all true.
    if word & 0xbff0_a018 == 0xa5e0_a008 {
        registers[Register::predicate((word >> 10 & 7) as u8).index()] = u32::MAX.into();
    }
    // qemu 7 often leaves the rest of a vector alone after an Advanced SIMD write, where the architecture zeroes it.
    if word & 0x0c00_0000 == 0x0c00_0000 {
        (0..4).for_each(|at| registers[Register::vector(word as u8 % 32 + at, Part::Rest).index()] = 0);
    }
    State { registers, pc: CODE, flags: random.u64(..16) << 28, changed: Default::default() }
}

pub fn value(random: &mut Rng, register: Register) -> u128 {
    match register.bank() {
        Bank::General(_) if random.u8(..4) == 0 => (random.i64(-2..3) as u64).into(),
        Bank::General(_) | Bank::Vector(_, Part::Low | Part::High) => random.u64(..).into(),
        Bank::Vector(_, Part::Rest) => random.u128(..),
        Bank::Predicate(_) => random.u32(..).into(),
        _ => 0,
    }
}
