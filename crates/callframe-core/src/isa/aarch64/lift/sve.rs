//! SVE and SME data processing, and arithmetic on the vector length.

use disarm64::Insn;
use disarm64_defn::InsnOperandKind as Kind;

use super::vectors::{Parts, accumulates, cancels, lane, low};
use super::{Lift, general, value};
use crate::base::Register;
use crate::isa::aarch64::operands::Scalable;
use crate::isa::{Effect, Operand, Operation};

/// The pattern that selects every element.
const ALL: u32 = 31;

impl Lift<'_> {
    pub(super) fn scalable(&mut self) -> Option<()> {
        let (word, definition) = (self.word, self.definition()?);
        let mut operands = [Scalable::Other; 6];
        for (slot, operand) in operands.iter_mut().zip(definition.operands) {
            *slot = Scalable::of(word, definition, operand)?;
        }
        if operands.contains(&Scalable::Address) && definition.mnemonic != "adr" {
            return self.scalable_memory(definition, &operands);
        }
        if !self.vector_length(definition.mnemonic, operands[0]) && !self.scalable_move(definition, &operands) {
            self.scalable_operation(definition, &operands);
        }
        Some(())
    }

    /// Lifts the instructions that give a multiple of the vector length, and says whether this is one.
    fn vector_length(&mut self, mnemonic: &str, target: Scalable) -> bool {
        let word = self.word;
        let (to, left, units) = match (mnemonic, target) {
            ("addvl" | "addpl", _) => {
                let units = word.signed(10, 5) * if word.bit(22) { 1 } else { 8 };
                (Some(Register::general(word.d())), Operand::Register(Register::general(word.m())), units)
            }
            ("rdvl", _) => (general(word.d()), Operand::Constant(0), word.signed(10, 5) * 8),
            // cntb, incb and decb, and their forms for wider elements
            (_, Scalable::General(number)) if word.is(0xff20_f800, 0x0420_e000) && word.bits(9, 5) == ALL => {
                let units = i64::from(word.bits(19, 16) + 1) * (8 >> word.bits(23, 22));
                let left = if word.bit(20) { value(number) } else { Operand::Constant(0) };
                (general(number), left, if word.bit(10) { -units } else { units })
            }
            _ => return false,
        };
        let right = if units == 0 { Operand::Constant(0) } else { Operand::Scalable(units as i32) };
        self.set(to, Operation::Add, left, right, 8);
        true
    }

    /// Lifts exact copies and results that depend on no register, and says whether this is one.
    fn scalable_move(&mut self, definition: &Insn, operands: &[Scalable; 6]) -> bool {
        use Scalable::{Other, Predicates, Vectors};
        let word = self.word;
        match (definition.mnemonic, *operands) {
            ("movprfx", [_, Vectors { .. }, ..]) => self.copies_vector(word.d(), word.n(), Parts::SCALABLE),
            ("orr", [_, left @ Vectors { .. }, right, Other, ..]) if left == right => {
                self.copies_vector(word.d(), word.n(), Parts::SCALABLE);
            }
            ("orr", [Predicates { first: to, .. }, mask @ Predicates { first, .. }, left, right, ..])
                if mask == left && left == right =>
            {
                self.copy(Some(Register::predicate(to)), Operand::Register(Register::predicate(first)), 8);
            }
            (mnemonic, [Vectors { count: 1, .. }, left @ Vectors { .. }, right, Other, ..])
                if left == right && cancels(mnemonic) =>
            {
                self.writes_vector(word.d(), Parts::SCALABLE);
            }
            ("dup", _) if definition.operands.last().is_some_and(|source| source.kind == Kind::SVE_Zn_INDEX) => {
                let index = word.bits(23, 22) << 5 | word.bits(20, 16);
                let offset = (index & index.wrapping_sub(1)) as u8 / 2;
                self.push(Effect::Use(lane(word.n(), offset)));
                if index.trailing_zeros() == 4 {
                    self.push(Effect::Use(lane(word.n(), offset + 8)));
                }
                self.writes_vector(word.d(), Parts::SCALABLE);
            }
            _ => return false,
        }
        true
    }

    fn scalable_operation(&mut self, definition: &Insn, operands: &[Scalable; 6]) {
        let (word, mnemonic, target) = (self.word, definition.mnemonic, operands[0]);
        let only_tests = matches!(mnemonic, "ptest" | "ctermeq" | "ctermne");
        let counts = mnemonic.trim_start_matches(['s', 'u', 'q']).starts_with("inc") || mnemonic.contains("dec");
        if only_tests || counts || accumulates(mnemonic) || matches!(mnemonic, "wrffr" | "insr") {
            self.uses_scalable(target);
        }
        operands[1..].iter().for_each(|&operand| self.uses_scalable(operand));
        if mnemonic == "adr" {
            self.uses_vector(word.n(), Parts::SCALABLE);
            self.uses_vector(word.m(), Parts::SCALABLE);
        }
        if mnemonic.ends_with("qv") {
            self.writes_vector(word.d(), Parts::BOTH);
        } else if !only_tests && mnemonic != "wrffr" {
            self.writes_scalable(target);
        }
        let tests =
            ["cmp", "while", "match", "nmatch", "pfirst", "pnext"].iter().any(|stem| mnemonic.starts_with(stem));
        self.sets_flags =
            only_tests || matches!(target, Scalable::Predicates { .. }) && (tests || mnemonic.ends_with('s'));
    }

    pub(super) fn uses_scalable(&mut self, operand: Scalable) {
        match operand {
            Scalable::General(number) => self.uses(number),
            Scalable::GeneralOrStack(number) => self.push(Effect::Use(Register::general(number))),
            Scalable::Element(number) => self.push(Effect::Use(low(number))),
            Scalable::Vectors { first, count, stride } => {
                (0..count).for_each(|at| self.uses_vector(first + at * stride, Parts::SCALABLE));
            }
            Scalable::Predicates { first, count } => {
                self.effects.extend((0..count).map(|at| Effect::Use(Register::predicate(first + at))));
            }
            Scalable::Address | Scalable::Other => {}
        }
    }

    pub(super) fn writes_scalable(&mut self, operand: Scalable) {
        match operand {
            Scalable::General(number) => self.clobbers(number),
            Scalable::GeneralOrStack(number) => self.push(Effect::Clobber(Register::general(number))),
            Scalable::Element(number) => self.writes_vector(number, Parts::LOW),
            Scalable::Vectors { first, count, stride } => {
                (0..count).for_each(|at| self.writes_vector(first + at * stride, Parts::SCALABLE));
            }
            Scalable::Predicates { first, count } => {
                self.effects.extend((0..count).map(|at| Effect::Clobber(Register::predicate(first + at))));
            }
            Scalable::Address | Scalable::Other => {}
        }
    }
}
