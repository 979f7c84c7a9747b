//! One vocabulary for the rules of every unwind format. Registers have their DWARF numbers.

use std::ops::Range;

use super::expression::Expression;
use crate::base::register::DwarfRegister;
use crate::base::units::{Address, CfaOffset};

/// What a table says about the caller's frame before each instruction in `range`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableRow {
    pub range: Range<Address>,
    pub cfa: CfaRule,
    /// In order of number. The table says nothing of a register that is not here.
    pub registers: Vec<(DwarfRegister, RegisterRule)>,
    /// The number whose rule gives the return address.
    pub return_column: DwarfRegister,
    /// The return address carries a pointer authentication code.
    pub return_signed: bool,
    pub coverage: Coverage,
}

/// Where a format means its rules to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// At each instruction, as far as the format goes: DWARF.
    Everywhere,
    /// Not in an epilogue, which the unwinder simulates, and a register's save may be stated late: Windows x64.
    OutsideEpilogues,
    /// Only between prologue and epilogue, so in effect only at calls: compact unwind.
    Body,
}

/// How to work out the CFA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CfaRule {
    /// `register + offset`.
    Register {
        register: DwarfRegister,
        offset: i64,
    },
    /// `register + offset + scaled * VG`. VG is the size of an SVE predicate, an eighth of a vector.
    Scalable {
        register: DwarfRegister,
        offset: i64,
        scaled: i64,
    },
    /// The word at `register + offset`, plus `addend`.
    Loaded {
        register: DwarfRegister,
        offset: i64,
        addend: i64,
    },
    Expression(Expression),
}

/// How to find the value that a register had in the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RegisterRule {
    /// It has none. For the return address, this marks the outermost frame.
    Undefined,
    Same,
    InRegister(DwarfRegister),
    /// Saved at this offset from the CFA.
    AtCfa(CfaOffset),
    /// Saved at `CFA + offset + scaled * VG`.
    AtCfaScalable {
        offset: i64,
        scaled: i64,
    },
    /// Saved at `register + offset`.
    AtRegister {
        register: DwarfRegister,
        offset: i64,
    },
    /// Saved at the address that the expression gives.
    AtExpression(Expression),
    /// The value is the CFA plus this offset.
    IsCfa(CfaOffset),
    /// The value is what the expression gives.
    IsExpression(Expression),
}

/// The registers and memory of one frame.
pub trait FrameState {
    fn register(&self, number: DwarfRegister) -> Option<u64>;

    /// The `size` bytes at `address`, where `size` is at most 8.
    fn read(&self, address: Address, size: u8) -> Option<u64>;
}

/// Where a [`RegisterRule`] leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovered {
    Value(u64),
    SavedAt(Address),
}

/// The DWARF number of SVE's VG.
pub const VECTOR_GRANULES: DwarfRegister = DwarfRegister(46);

fn scale(scaled: i64, state: &dyn FrameState) -> Option<i64> {
    Some(scaled.wrapping_mul(state.register(VECTOR_GRANULES)? as i64))
}

impl CfaRule {
    /// The CFA, if `state` holds all that the rule needs. `word` is the size of a pointer.
    pub fn evaluate(&self, state: &dyn FrameState, word: u8) -> Option<Address> {
        let at = |register, offset| Some(Address(state.register(register)?).offset(offset));
        match *self {
            Self::Register { register, offset } => at(register, offset),
            Self::Scalable { register, offset, scaled } => Some(at(register, offset)?.offset(scale(scaled, state)?)),
            Self::Loaded { register, offset, addend } => {
                Some(Address(state.read(at(register, offset)?, word)?).offset(addend))
            }
            Self::Expression(ref expression) => expression.evaluate(None, state).map(Address),
        }
    }
}

impl RegisterRule {
    /// Applies this rule, which is that of register `number`, in a frame whose CFA is `cfa`.
    pub fn evaluate(&self, number: DwarfRegister, cfa: Address, state: &dyn FrameState) -> Option<Recovered> {
        Some(match *self {
            Self::Undefined => return None,
            Self::Same => Recovered::Value(state.register(number)?),
            Self::InRegister(other) => Recovered::Value(state.register(other)?),
            Self::AtCfa(offset) => Recovered::SavedAt(cfa.offset(offset.0)),
            Self::AtCfaScalable { offset, scaled } => {
                Recovered::SavedAt(cfa.offset(offset).offset(scale(scaled, state)?))
            }
            Self::AtRegister { register, offset } => {
                Recovered::SavedAt(Address(state.register(register)?).offset(offset))
            }
            Self::AtExpression(ref expression) => Recovered::SavedAt(Address(expression.evaluate(Some(cfa), state)?)),
            Self::IsCfa(offset) => Recovered::Value(cfa.offset(offset.0).0),
            Self::IsExpression(ref expression) => Recovered::Value(expression.evaluate(Some(cfa), state)?),
        })
    }
}

impl TableRow {
    pub fn rule(&self, number: DwarfRegister) -> Option<&RegisterRule> {
        self.registers.iter().find(|(register, _)| *register == number).map(|(_, rule)| rule)
    }

    /// Gives register `number` a rule, or takes its rule away.
    pub(super) fn set(&mut self, number: DwarfRegister, rule: Option<RegisterRule>) {
        match (self.registers.binary_search_by_key(&number, |entry| entry.0), rule) {
            (Ok(at), Some(rule)) => self.registers[at].1 = rule,
            (Ok(at), None) => drop(self.registers.remove(at)),
            (Err(at), Some(rule)) => self.registers.insert(at, (number, rule)),
            (Err(_), None) => {}
        }
    }
}
