//! Data processing on general registers.

use super::{FIRST, Lift, SECOND, general, require, value};
use crate::base::Register;
use crate::base::register::aarch64::x;
use crate::isa::Operand::{self, Constant};
use crate::isa::aarch64::LINK;
use crate::isa::{Effect, Operation};

impl Lift<'_> {
    pub(super) fn integer(&mut self) -> Option<()> {
        let word = self.word;
        match (word.bit(28), word.bits(24, 21)) {
            (false, 0..8) => self.logical_register(),
            (false, _) if word.bit(21) => self.add_extended(),
            (false, _) => {
                require(word.bits(23, 22) != 0b11)?;
                let right = self.shifted_register()?;
                self.add(general(word.d()), value(word.n()), right);
                Some(())
            }
            (true, 0b0000) => self.with_carry(),
            (true, 0b0010) => self.conditional_compare(),
            (true, 0b0100) => self.conditional_select(),
            (true, 0b0110) if word.bit(30) => self.one_source(),
            (true, 0b0110) => self.two_sources(),
            (true, 8..) => self.multiply(),
            _ => None,
        }
    }

    fn shifted_register(&mut self) -> Option<Operand> {
        let (word, bytes) = (self.word, self.word.bytes());
        let (source, by) = (value(word.m()), word.bits(15, 10));
        require(by < u32::from(bytes) * 8)?;
        Some(match word.bits(23, 22) {
            _ if by == 0 => source,
            0b00 => self.through(FIRST, Operation::ShiftLeft, source, Constant(by.into()), bytes),
            0b01 => self.through(FIRST, Operation::ShiftRight, source, Constant(by.into()), bytes),
            _ => {
                self.uses(word.m());
                self.push(Effect::Clobber(FIRST));
                Operand::Register(FIRST)
            }
        })
    }

    /// Rm, extended as the option field says.
    pub(super) fn extended_register(&mut self, bytes: u8) -> Operand {
        let (source, kept) = (value(self.word.m()), 1 << self.word.bits(14, 13));
        if kept < bytes { self.extend(FIRST, source, kept, self.word.bit(15), bytes) } else { source }
    }

    fn inverted(&mut self, operand: Operand) -> Operand {
        match operand {
            Constant(constant) => Constant(!constant),
            _ => self.through(FIRST, Operation::Xor, operand, Constant(-1), self.word.bytes()),
        }
    }

    fn logical_register(&mut self) -> Option<()> {
        let word = self.word;
        let mut right = self.shifted_register()?;
        if word.bit(21) {
            right = self.inverted(right);
        }
        self.sets_flags = word.bits(30, 29) == 0b11;
        self.logical(general(word.d()), value(word.n()), right);
        Some(())
    }

    fn add_extended(&mut self) -> Option<()> {
        let (word, bytes, by) = (self.word, self.word.bytes(), self.word.bits(12, 10));
        require(word.bits(23, 22) == 0 && by <= 4)?;
        let mut right = self.extended_register(bytes);
        if by > 0 {
            right = self.through(FIRST, Operation::ShiftLeft, right, Constant(by.into()), bytes);
        }
        self.sets_flags = word.bit(29);
        self.add(self.destination(), Operand::Register(word.base()), right);
        Some(())
    }

    fn add(&mut self, to: Option<Register>, left: Operand, right: Operand) {
        let (subtracts, bytes) = (self.word.bit(30), self.word.bytes());
        self.sets_flags = self.word.bit(29);
        // `subs x0, x1, x1` is a way to set the carry, and x1 need not hold anything.
        if subtracts && left == right {
            return self.copy(to, Constant(0), bytes);
        }
        if subtracts && self.sets_flags {
            self.compare(left, right, bytes, false);
        }
        if to.is_some() || !subtracts {
            self.set(to, if subtracts { Operation::Subtract } else { Operation::Add }, left, right, bytes);
        }
    }

    fn with_carry(&mut self) -> Option<()> {
        let word = self.word;
        self.sets_flags = word.bit(29);
        match self.definition()?.mnemonic {
            "sbc" | "sbcs" if word.n() == word.m() => self.opaque(&[]),
            "adc" | "adcs" | "sbc" | "sbcs" => self.opaque(&[word.n(), word.m()]),
            "addpt" | "subpt" => {
                let by = Constant(word.bits(12, 10).into());
                let right = self.through(FIRST, Operation::ShiftLeft, value(word.m()), by, 8);
                self.add(Some(x(word.d())), Operand::Register(word.base()), right);
            }
            // rmif, setf8 and setf16
            _ => self.uses(word.n()),
        }
        Some(())
    }

    fn conditional_compare(&mut self) -> Option<()> {
        let word = self.word;
        require(word.is(0x2000_0410, 0x2000_0000))?;
        self.uses(word.n());
        if !word.bit(11) {
            self.uses(word.m());
        }
        self.sets_flags = true;
        Some(())
    }

    fn conditional_select(&mut self) -> Option<()> {
        let (word, bytes) = (self.word, self.word.bytes());
        require(!word.bit(29) && !word.bit(11))?;
        let (left, mut right) = (value(word.n()), value(word.m()));
        if word.bit(30) {
            right = self.inverted(right);
        }
        if word.bit(10) {
            right = match right {
                Constant(constant) => Constant(constant + 1),
                _ => self.through(FIRST, Operation::Add, right, Constant(1), bytes),
            };
        }
        self.set(general(word.d()), Operation::Select, left, right, bytes);
        Some(())
    }

    fn one_source(&mut self) -> Option<()> {
        let word = self.word;
        let (authenticates, opcode) = (word.is(0xffff_0000, 0xdac1_0000), word.bits(15, 10));
        if authenticates && x(word.d()) == LINK && matches!(opcode, 0b10_0000..=0b10_1001) {
            // The forms of FEAT_PAuth_LR, which take the program counter as a second modifier.
            self.signs_return(opcode & 0b100 == 0);
            return Some(());
        }
        let mnemonic = self.definition()?.mnemonic;
        if !authenticates {
            self.opaque(&[word.n()]);
        } else if x(word.d()) == LINK {
            self.signs_return(mnemonic.starts_with("pac"));
        } else {
            // The forms with no modifier have bit 13 or 14 set.
            self.effects.extend((opcode < 8).then_some(Effect::Use(word.base())));
            self.opaque(&[word.d()]);
        }
        Some(())
    }

    fn two_sources(&mut self) -> Option<()> {
        let (word, bytes) = (self.word, self.word.bytes());
        self.sets_flags = word.bit(29);
        match self.definition()?.mnemonic {
            "lslv" | "lsrv" => {
                let operation = if word.bit(10) { Operation::ShiftRight } else { Operation::ShiftLeft };
                let by =
                    self.through(FIRST, Operation::And, value(word.m()), Constant(i64::from(bytes) * 8 - 1), bytes);
                self.set(general(word.d()), operation, value(word.n()), by, bytes);
            }
            // A tag does not change which byte a pointer names.
            "irg" => {
                self.uses(word.m());
                self.push(Effect::copy(x(word.d()), Operand::Register(word.base()), 8));
            }
            mnemonic @ ("subp" | "subps" | "gmi" | "pacga") => {
                let first = if mnemonic == "pacga" { general(word.n()) } else { Some(word.base()) };
                let second = if mnemonic == "gmi" { general(word.m()) } else { Some(x(word.m())) };
                self.effects.extend(first.into_iter().chain(second).map(Effect::Use));
                self.clobbers(word.d());
            }
            _ => self.opaque(&[word.n(), word.m()]),
        }
        Some(())
    }

    fn multiply(&mut self) -> Option<()> {
        let (word, bytes) = (self.word, self.word.bytes());
        require(word.bits(30, 29) == 0 && (word.bit(31) || word.bits(23, 21) == 0))?;
        let (mut left, mut right) = (value(word.n()), value(word.m()));
        match word.bits(23, 21) {
            0b000 | 0b011 => {}
            0b001 | 0b101 => {
                left = self.extend(FIRST, left, 4, !word.bit(23), 8);
                right = self.extend(SECOND, right, 4, !word.bit(23), 8);
            }
            0b010 | 0b110 if !word.bit(15) => {
                self.opaque(&[word.n(), word.m()]);
                return Some(());
            }
            _ => return None,
        }
        if general(word.a()).is_none() && !word.bit(15) {
            self.set(general(word.d()), Operation::Multiply, left, right, bytes);
        } else {
            let product = self.through(FIRST, Operation::Multiply, left, right, bytes);
            let operation = if word.bit(15) { Operation::Subtract } else { Operation::Add };
            self.set(general(word.d()), operation, value(word.a()), product, bytes);
        }
        Some(())
    }
}
