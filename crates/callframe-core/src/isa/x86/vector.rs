//! Vector and mask moves that carry a value unchanged, which is how registers are saved and restored.
//!
//! A legacy SSE instruction leaves all above bit 127 of its destination alone. A VEX or EVEX one clears it.

use iced_x86::{EncodingKind, Mnemonic as M, Register as Iced};

use super::operand::{FIRST, Lifting};
use super::state::further;
use crate::base::Part::{High, Low, Rest};
use crate::base::{Part, Register};
use crate::isa::{Effect, Extent, Operand};

const ZERO: Operand = Operand::Constant(0);

/// An xmm, ymm or zmm register.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Vector {
    number: u8,
    bytes: u8,
}

impl Vector {
    #[inline]
    pub fn of(register: Iced) -> Option<Self> {
        let at = (register as u8).checked_sub(Iced::XMM0 as u8).filter(|&at| at < 96)?;
        Some(Self { number: at % 32, bytes: 16 << (at / 32) })
    }

    #[inline]
    pub fn part(self, part: Part) -> Register {
        Register::vector(self.number, part)
    }

    /// Each part that the register covers, with its offset and size.
    #[inline]
    pub fn parts(self) -> impl Iterator<Item = (Part, i64, u8)> {
        [(Low, 0, 8), (High, 8, 8), (Rest, 16, self.bytes - 16)].into_iter().filter(|&(.., bytes)| bytes != 0)
    }
}

impl Lifting<'_> {
    #[inline]
    pub fn vector(&mut self) -> Option<()> {
        if self.decoded.has_op_mask() {
            return None;
        }
        match self.decoded.mnemonic() {
            #[rustfmt::skip]
            M::Movaps | M::Movups | M::Movapd | M::Movupd | M::Movdqa | M::Movdqu | M::Lddqu | M::Movntps | M::Movntpd
            | M::Movntdq | M::Movntdqa | M::Vmovaps | M::Vmovups | M::Vmovapd | M::Vmovupd | M::Vmovdqa | M::Vmovdqu
            | M::Vlddqu | M::Vmovntps | M::Vmovntpd | M::Vmovntdq | M::Vmovntdqa | M::Vmovdqa32 | M::Vmovdqa64
            | M::Vmovdqu8 | M::Vmovdqu16 | M::Vmovdqu32 | M::Vmovdqu64 => self.move_whole(),
            M::Movq | M::Vmovq => self.move_low(8),
            M::Movd | M::Vmovd => self.move_low(4),
            M::Movsd | M::Vmovsd if !self.is_memory(0) && !self.is_memory(1) => self.replace_half(Low, Low),
            M::Movsd | M::Vmovsd => self.move_low(8),
            M::Movss | M::Vmovss if self.is_memory(0) || self.is_memory(1) => self.move_low(4),
            M::Movlps | M::Movlpd | M::Vmovlps | M::Vmovlpd => self.move_half(Low),
            M::Movhps | M::Movhpd | M::Vmovhps | M::Vmovhpd => self.move_half(High),
            M::Movhlps | M::Vmovhlps => self.replace_half(Low, High),
            M::Movlhps | M::Vmovlhps => self.replace_half(High, Low),
            M::Punpcklqdq | M::Unpcklpd if !self.is_memory(1) => self.replace_half(High, Low),
            M::Pinsrq | M::Vpinsrq => self.replace_half(self.chosen_half(), Low),
            M::Pextrq | M::Vpextrq => self.extract(self.chosen_half(), 8),
            M::Vinsertf128 | M::Vinserti128 if self.same_register(0, 1) && self.decoded.immediate8() & 1 == 1 => {
                self.replace_upper_lane()
            }
            M::Pxor | M::Xorps | M::Xorpd if self.same_register(0, 1) => self.clear(),
            M::Vpxor | M::Vxorps | M::Vxorpd | M::Vpxord | M::Vpxorq if self.same_register(1, 2) => self.clear(),
            M::Kmovq => self.move_mask(8),
            M::Kmovd => self.move_mask(4),
            M::Vzeroupper => self.clear_all(&[Rest]),
            M::Vzeroall => self.clear_all(&Part::ALL),
            _ => None,
        }
    }

    #[inline]
    fn vector_operand(&self, operand: u32) -> Option<Vector> {
        Vector::of(self.register(operand))
    }

    #[inline]
    pub fn is_legacy(&self) -> bool {
        self.decoded.encoding() == EncodingKind::Legacy
    }

    /// Ends a write of at most 128 bits.
    #[inline]
    fn finish(&mut self, written: Vector) -> Option<()> {
        if !self.is_legacy() {
            self.emit(Effect::Clobber(written.part(Rest)));
        }
        Some(())
    }

    #[inline]
    fn move_whole(&mut self) -> Option<()> {
        let to = match (self.vector_operand(0), self.vector_operand(1)) {
            (Some(to), Some(from)) => {
                if to != from {
                    to.parts().for_each(|(part, ..)| self.copy(to.part(part), from.part(part), 8));
                }
                to
            }
            (Some(to), None) => {
                let from = self.memory();
                to.parts().for_each(|(part, offset, bytes)| self.load(to.part(part), further(from, offset), bytes));
                to
            }
            (None, from) => {
                let (from, to) = (from?, self.memory());
                for (part, offset, bytes) in from.parts() {
                    self.store(further(to, offset), Operand::Register(from.part(part)), bytes);
                }
                return Some(());
            }
        };
        if to.bytes == 16 { self.finish(to) } else { Some(()) }
    }

    /// Moves the low bytes to or from a vector register. As a destination, the remainder of it is cleared.
    fn move_low(&mut self, bytes: u8) -> Option<()> {
        let Some(to) = self.vector_operand(0) else { return self.extract(Low, bytes) };
        self.fill(to.part(Low), 1, Low, bytes);
        self.emit(Effect::copy(to.part(High), ZERO, 8));
        self.finish(to)
    }

    fn move_half(&mut self, half: Part) -> Option<()> {
        if self.is_memory(0) { self.extract(half, 8) } else { self.replace_half(half, Low) }
    }

    fn chosen_half(&self) -> Part {
        if self.decoded.immediate8() & 1 == 0 { Low } else { High }
    }

    fn extract(&mut self, half: Part, bytes: u8) -> Option<()> {
        let from = self.vector_operand(1)?.part(half);
        match self.general(0) {
            Some(to) => self.copy(to.register, from, bytes),
            None => self.assign(0, Operand::Register(from)),
        }
        Some(())
    }

    /// Gives `to` the value of an operand: memory, a general register, or this part of a vector.
    fn fill(&mut self, to: Register, operand: u32, part: Part, bytes: u8) {
        if self.is_memory(operand) {
            let from = self.memory();
            return self.load(to, from, bytes);
        }
        let from = self.vector_operand(operand).map_or_else(|| self.fetch(operand, FIRST), |from| from.part(part));
        self.copy(to, from, bytes);
    }

    /// Replaces one half of an xmm register. A VEX form takes the other half from its second operand.
    fn replace_half(&mut self, half: Part, source_half: Part) -> Option<()> {
        let to = self.vector_operand(0)?;
        if self.is_legacy() {
            self.fill(to.part(half), 1, source_half, 8);
            return Some(());
        }
        let (merged, other) = (self.vector_operand(1)?, if half == Low { High } else { Low });
        self.fill(to.part(half), 2, source_half, 8);
        if merged != to {
            // Compilers name any register here when they do not care about that half, so it is no use of it.
            self.emit(Effect::Clobber(to.part(other)));
        }
        self.finish(to)
    }

    /// Leaves the low 128 bits, which are all that Microsoft x64 preserves, as they are.
    fn replace_upper_lane(&mut self) -> Option<()> {
        let to = self.vector_operand(0)?.part(Rest);
        match self.vector_operand(2) {
            Some(from) => self.effects.extend([Low, High].map(|part| Effect::Use(from.part(part)))),
            None => {
                let from = self.memory();
                self.emit(Effect::Load { to: None, from, extent: Extent::Bytes(16), signed: false });
            }
        }
        self.emit(Effect::Clobber(to));
        Some(())
    }

    fn clear(&mut self) -> Option<()> {
        let to = self.vector_operand(0)?;
        self.emit(Effect::copy(to.part(Low), ZERO, 8));
        self.emit(Effect::copy(to.part(High), ZERO, 8));
        self.finish(to)
    }

    fn clear_all(&mut self, parts: &[Part]) -> Option<()> {
        for number in 0..self.word * 2 {
            self.effects.extend(parts.iter().map(|&part| Effect::Clobber(Register::vector(number, part))));
        }
        Some(())
    }

    /// Compilers spill general registers to mask registers.
    fn move_mask(&mut self, bytes: u8) -> Option<()> {
        let register = |operand| mask(self.register(operand)).or(self.general(operand).map(|general| general.register));
        match (register(0), register(1)) {
            (Some(to), Some(from)) => self.copy(to, from, bytes),
            (Some(to), None) => self.fill(to, 1, Low, bytes),
            (None, from) => self.assign(0, Operand::Register(from?)),
        }
        Some(())
    }
}

pub fn mask(register: Iced) -> Option<Register> {
    register.is_k().then(|| Register::predicate(register as u8 - Iced::K0 as u8))
}
