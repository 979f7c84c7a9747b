//! Which instructions read the flags, and where a branch may land.

use disarm64::InsnOpcode;

use super::word::Word;
use crate::isa::{Details, FlagSet, is_lane_arithmetic};

/// The masks and patterns of `b.cond`, `csel`, `adc`, `ccmp`, `fcsel` and `fccmp`, each with its kin.
const FLAG_READERS: [(u32, u32); 6] = [
    (0xff00_0000, 0x5400_0000),
    (0x1fe0_0000, 0x1a80_0000),
    (0x1fe0_fc00, 0x1a00_0000),
    (0x1fe0_0000, 0x1a40_0000),
    (0xff20_0c00, 0x1e20_0c00),
    (0xff20_0c00, 0x1e20_0400),
];

pub fn of(word: Word) -> Details {
    let reads_flags = FLAG_READERS.iter().any(|&(mask, pattern)| word.is(mask, pattern));
    let is_simd = word.bits(27, 25) == 0b111;
    Details {
        flags_read: if reads_flags { FlagSet::ALL } else { FlagSet::NONE },
        is_lane_arithmetic: is_simd && word.opcode().is_some_and(|it| is_lane_arithmetic(it.definition().mnemonic)),
        ..Details::default()
    }
}

/// From "Branch Target Identification" in the Arm Architecture Reference Manual, as Linux sets it up.
pub fn may_land(from: Option<Word>, to: Word) -> bool {
    const BTI_C: u32 = 0xd503_245f;
    const BTI_J: u32 = 0xd503_249f;
    const BTI_JC: u32 = 0xd503_24df;
    const SIGNS: [u32; 2] = [0xd503_233f, 0xd503_237f];
    let takes_calls = to.0 == BTI_C || to.0 == BTI_JC || SIGNS.contains(&to.0);
    let takes_jumps = to.0 == BTI_J || to.0 == BTI_JC;
    let is_breakpoint = to.is(0xffe0_001f, 0xd420_0000);
    is_breakpoint
        || match from {
            None => takes_calls,
            Some(from) if !from.is(0xfedf_0000, 0xd61f_0000) => true,
            Some(from) if from.bit(21) => takes_calls,
            // Veneers jump through x16 or x17.
            Some(from) => takes_jumps || takes_calls && matches!(from.n(), 16 | 17),
        }
}
