//! Finds stack canaries that were overwritten.

use rustc_hash::FxHashMap;

use super::stack::{Damage, DamagedSlot, FoundBy, WalkedFrame};
use super::step::Stepper;
use crate::base::Address;

impl Stepper<'_, '_> {
    /// `seed` is the word that the kernel gave the C library to make the guard value from.
    pub fn dead_canaries(&self, frames: &[WalkedFrame], seed: Option<u64>) -> Vec<Damage> {
        // One overrun cannot have passed an intact return address, so above that the frame is more in doubt than it.
        let is_sure = |frame: &&WalkedFrame| !frame.recovered || (frame.found_by == FoundBy::Scan && !frame.after_gap);
        let canaries: Vec<(&WalkedFrame, Address, u64)> =
            frames.iter().filter(is_sure).filter_map(|frame| self.canary(frame)).collect();
        let guard = guard_value(canaries.iter().map(|canary| canary.2), seed);
        let is_dead = |value| guard.map_or(!could_be_guard(value), |guard| value != guard);
        let damage = |(frame, address, value): (&WalkedFrame, _, _)| {
            Damage::new(DamagedSlot::Canary, Some(address), value, frame.activation())
        };
        canaries.into_iter().filter(|canary| is_dead(canary.2)).map(damage).collect()
    }

    fn canary<'f>(&self, frame: &'f WalkedFrame) -> Option<(&'f WalkedFrame, Address, u64)> {
        let address = self.address_in(frame, self.code.site(frame.instruction()).canary?)?;
        Some((frame, address, self.memory.word(self.arch, address)?))
    }
}

/// The true guard value. The seed lies on the stack and may be overwritten too, so a canary must bear it out.
fn guard_value(canaries: impl Iterator<Item = u64>, seed: Option<u64>) -> Option<u64> {
    let mut counts = FxHashMap::<u64, usize>::default();
    canaries.filter(|&value| could_be_guard(value)).for_each(|value| *counts.entry(value).or_default() += 1);
    // glibc clears the first byte, and musl the second or none.
    let mut seeded = seed.into_iter().flat_map(|seed| [seed & !0xff, seed & !0xff00, seed]);
    let repeated = || counts.iter().filter(|entry| *entry.1 > 1).max_by_key(|entry| entry.1).map(|entry| *entry.0);
    seeded.find(|guard| counts.contains_key(guard)).or_else(repeated)
}

/// A guard is random but for a zero byte that stops strings. Small numbers and repeated bytes are data.
fn could_be_guard(value: u64) -> bool {
    let bytes = value.to_le_bytes();
    let has_stopper = bytes[0] == 0 || bytes[1] == 0 || value >> 32 == 0;
    has_stopper && value >> 16 != 0 && !(bytes[1] == bytes[2] && bytes[2] == bytes[3])
}

#[cfg(test)]
mod tests {
    use super::*;

    const GUARD: u64 = 0x9c31_77e2_05ab_d400;

    #[test]
    fn one_canary_bears_out_the_seed() {
        assert_eq!(guard_value([GUARD, 0x1122_3344_5566_7700].into_iter(), Some(GUARD | 0x5e)), Some(GUARD));
    }

    #[test]
    fn an_overwritten_seed_accuses_nobody() {
        let text = u64::from_le_bytes([b'A'; 8]);
        assert_eq!(guard_value([GUARD, text, text].into_iter(), Some(text)), None);
        assert_eq!(guard_value([GUARD, GUARD, text, text, text].into_iter(), Some(text)), Some(GUARD));
        assert!(could_be_guard(GUARD) && !could_be_guard(text) && !could_be_guard(0));
    }
}
