//! Follows the undefined upper bits of narrow arguments to where they make a difference.
//!
//! Addition, multiplication, logic and left shifts keep the low bits right, so they only carry the doubt along.

use super::{name_of, registers_of};
use crate::abi::placement::{Home, PlacedCall};
use crate::analysis::{BlockId, Exit};
use crate::base::{Address, Register};
use crate::check::facts::dataflow::Fact;
use crate::check::{Finding, InstructionFacts, Rule, Subject};
use crate::isa::{Effect, Extent, Flow, Operand, Operation};

/// A value of which only the low bytes are defined, because it comes from this argument.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Narrow {
    bytes: u8,
    argument: usize,
}

#[derive(Clone, PartialEq)]
struct DefinedWidths {
    registers: [Option<Narrow>; Register::SCALAR_COUNT],
    /// Set if undefined bits went into the flags, with the instruction that took them.
    flags: Option<(Narrow, Address)>,
}

fn narrower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

impl Fact for DefinedWidths {
    fn join(&mut self, other: &Self) {
        self.registers.iter_mut().zip(other.registers).for_each(|(own, other)| *own = narrower(*own, other));
        self.flags = narrower(self.flags, other.flags);
    }
}

/// The value, the instruction that relies on its upper bits, and how.
type WideUse = (Narrow, Address, &'static str);

impl DefinedWidths {
    /// What is undefined in the low `bytes` of an operand.
    fn of(&self, operand: Operand, bytes: u8) -> Option<Narrow> {
        let Operand::Register(register) = operand else { return None };
        self.registers.get(register.index()).copied().flatten().filter(|narrow| narrow.bytes < bytes)
    }

    fn set(&mut self, register: Register, narrow: Option<Narrow>) {
        self.registers.get_mut(register.index()).into_iter().for_each(|held| *held = narrow);
    }

    fn computed(&self, operation: Operation, left: Register, right: Operand, bytes: u8) -> Option<Narrow> {
        let (left, from_right) = (self.of(Operand::Register(left), bytes), self.of(right, bytes));
        match (operation, right) {
            (Operation::Copy, _) => from_right,
            (Operation::Extend { bytes, .. }, _) => self.of(right, bytes),
            (Operation::Insert { .. }, _) => None,
            (Operation::And, Operand::Constant(mask)) => left.filter(|it| !fits(mask, it.bytes)),
            (Operation::ShiftLeft, Operand::Constant(by)) => left.filter(|it| by < 8 * i64::from(bytes - it.bytes)),
            // Only the low bits of a count are used.
            (Operation::ShiftLeft | Operation::ShiftRight, _) => left,
            // The other side may be a mask.
            (Operation::And, _) => None,
            _ => narrower(left, from_right),
        }
    }

    fn step(
        &mut self,
        facts: &InstructionFacts,
        on_stack: &dyn Fn(&InstructionFacts) -> Option<Narrow>,
        word: u8,
    ) -> Option<WideUse> {
        let (address, instruction) = (facts.decoded.address, facts.decoded.instruction);
        let (mut misuse, mut tested, mut compares) = (None, None, false);
        for effect in facts.effects {
            if let Effect::Load { from: memory, .. } | Effect::Store { to: memory, .. } = effect {
                let narrow = memory.registers().find_map(|register| self.of(Operand::Register(register), word));
                misuse = misuse.or(narrow.map(|it| (it, address, "in an address")));
            }
            match *effect {
                Effect::Set { to, operation, left, right, bytes } => {
                    let narrow = self.computed(operation, left, right, bytes);
                    if operation == Operation::ShiftRight {
                        misuse = misuse.or(narrow.map(|it| (it, address, "in a right shift")));
                    }
                    tested = tested.or(narrow.filter(|_| !compares));
                    self.set(to, narrow);
                }
                Effect::Compare { left, right, bytes, masked } => {
                    let operation = if masked { Operation::And } else { Operation::Subtract };
                    (tested, compares) = (self.computed(operation, left, right, bytes), true);
                }
                Effect::Store { value, extent: Extent::Bytes(size @ ..=8), .. } if facts.accesses.is_empty() => {
                    misuse = misuse.or(self.of(value, size as u8).map(|it| (it, address, "in a store")));
                }
                Effect::Store { extent: Extent::Counted(count, _), .. } => {
                    misuse = misuse.or(self.of(Operand::Register(count), word).map(|it| (it, address, "as a count")));
                }
                Effect::Load { to: Some(to), .. } => self.set(to, on_stack(facts)),
                Effect::Clobber(to) => self.set(to, None),
                _ => {}
            }
        }
        let tested = tested.map(|narrow| (narrow, address));
        if instruction.sets_flags {
            self.flags = tested;
        }
        if matches!(instruction.flow, Flow::Branch { .. }) {
            misuse =
                misuse.or(if compares { tested } else { self.flags }.map(|(it, at)| (it, at, "to decide a branch")));
        }
        if let Some(call) = facts.call {
            (0..32).map(Register::general).filter(|&it| call.changes(it)).for_each(|it| self.set(it, None));
            self.flags = None;
        }
        misuse
    }
}

fn fits(mask: i64, bytes: u8) -> bool {
    mask >= 0 && mask >> (8 * bytes.min(7)) == 0
}

pub fn misuse(subject: &Subject, call: &PlacedCall) -> Option<Finding> {
    let narrow =
        |argument: usize| Some(Narrow { bytes: call.parameters[argument].extension?.defined_size.0 as u8, argument });
    let (word, mut entry) = (subject.roles.word, DefinedWidths { registers: [None; _], flags: None });
    (0..call.parameters.len()).find_map(narrow)?;
    for (argument, value) in call.parameters.iter().enumerate() {
        registers_of(subject, value).for_each(|register| entry.set(register, narrow(argument)));
    }
    let on_stack = |facts: &InstructionFacts| {
        let [load] = facts.accesses else { return None };
        let (Extent::Bytes(size), at) = (load.extent, load.at.as_cfa_offset()?) else { return None };
        let is_here = |home: &Home| matches!(home, Home::Stack(offset) if offset.0 as i64 == at.0);
        let argument =
            call.parameters.iter().position(|it| it.location.pieces.iter().any(|piece| is_here(&piece.home)))?;
        let is_rewritten = subject.accesses.iter().any(|other| other.is_store && other.at == load.at);
        narrow(argument).filter(|it| u16::from(it.bytes) < size && !is_rewritten)
    };
    let run = |block: BlockId, widths: &mut DefinedWidths| {
        let misuse = subject.facts_in(block).fold(None, |first, facts| first.or(widths.step(&facts, &on_stack, word)));
        let result = registers_of(subject, &call.result)
            .next()
            .filter(|_| matches!(subject.graph.block(block).exit, Exit::Return { .. }));
        let returned = result.and_then(|it| widths.of(Operand::Register(it), call.result.size.0.min(8) as u8));
        misuse.or(returned.zip(subject.graph.last(block)).map(|(it, last)| (it, last.address, "in its result")))
    };
    let facts = subject.solve(entry, |block, widths| _ = run(block, widths));
    let (narrow, address, how) = facts.into_iter().find_map(|(block, mut widths)| run(block, &mut widths))?;
    let (name, bits) = (name_of(call, narrow.argument), 8 * narrow.bytes);
    let message = format!("{} uses the undefined upper bits of {name} {how}", subject.name());
    let finding =
        Finding::new(Rule::PrototypeMismatch, address, message, format!("only the low {bits} bits are defined here"));
    let requirement = format!("{} leaves all but the low {bits} bits of {name} undefined", subject.convention.name);
    Some(finding.advise(requirement, format!("extend {name} first, or compute with only {bits} bits")))
}
