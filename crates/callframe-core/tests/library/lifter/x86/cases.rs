//! Seeded instructions and states.

use callframe_core::base::register::{Bank, Part, Register};
use callframe_core::isa::Isa;
use fastrand::Rng;

use super::machine::{CODE, DATA, State, WINDOW};

/// The condition flags, and the direction flag.
pub const CONDITIONS: u64 = 0x8d5;
pub const DIRECTION: u64 = 0x400;

/// Bytes in the shape of an instruction. Many are none.
pub fn code(random: &mut Rng, long_mode: bool) -> [u8; 16] {
    let mut bytes = Vec::new();
    // Outside 64-bit mode these bits must be set, or the escape is `les` or `bound`.
    let extension = if long_mode { random.u8(..) & 0xf0 } else { 0xf0 };
    let operands = random.u8(..) | if random.bool() { 0x78 } else { 0 };
    match random.u8(..8) {
        0 | 1 => bytes.extend([0xc4, extension & 0xe0 | random.u8(1..4), operands]),
        2 | 3 => {
            let masking = if random.bool() { random.u8(..) & 0x97 } else { 0 };
            bytes.extend([
                0x62,
                extension | [1, 2, 3, 5, 6][random.usize(..5)],
                operands | 4,
                masking | 8 | random.u8(..) & 0x20,
            ]);
        }
        _ => {
            bytes.extend([0x66, 0x66, 0x66, 0xf2, 0xf3].get(random.usize(..10)));
            bytes.extend((long_mode && random.u8(..20) == 0).then_some(0x67));
            bytes.extend((long_mode && random.bool()).then(|| 0x40 | random.u8(..16)));
            bytes.extend([&[][..], &[], &[], &[], &[0x0f], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][random.usize(..8)]);
        }
    }
    bytes.extend([random.u8(..), random.u8(..) | if random.u8(..3) == 0 { 0xc0 } else { 0 }]);
    let is_near = random.u8(..4) != 0;
    bytes.extend([random.u8(..), random.u8(..) & 0xf0]);
    bytes.resize_with(16, || if is_near { 0 } else { random.u8(..) });
    bytes.try_into().unwrap()
}

pub fn value(random: &mut Rng, isa: &dyn Isa, register: Register) -> u128 {
    match register.bank() {
        Bank::General(_) => match random.u8(..8) {
            0..5 => (DATA + WINDOW as u64 / 2 + 64 * random.u64(..8)).into(),
            5 => random.u128(..3),
            // Below the runner's own stack.
            _ => random.u128(..0xc0 << (8 * isa.arch().word_size() - 8)),
        },
        Bank::Control(0) => 0x1f80,
        Bank::Control(_) => 0x37f,
        Bank::Vector(_, Part::Rest) => random.u128(..),
        _ => random.u64(..).into(),
    }
}

pub fn state(random: &mut Rng, isa: &dyn Isa) -> State {
    let mut registers = [0; Register::COUNT];
    let modelled = isa.roles().all.iter().filter(|register| !matches!(register.bank(), Bank::X87(_)));
    modelled.for_each(|register| registers[register.index()] = value(random, isa, register));
    State { pc: CODE, flags: random.u64(..) & CONDITIONS, x87_status: 0, registers, changed: Default::default() }
}
