//! One vocabulary for the rules of every unwind format. Registers have their DWARF numbers.

use std::ops::Range;

use super::expression::Expression;
use crate::base::{Address, CfaOffset, DwarfRegister};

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
    /// Only between prologue and epilogue, so in effect only at calls: compact unwind, and Apple's DWARF.
    Body,
}

/// How to work out the CFA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CfaRule {
    Register { register: DwarfRegister, offset: i64 },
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
    /// Saved at this offset from another register.
    AtRegister(DwarfRegister, i64),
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

impl CfaRule {
    /// The CFA, if `state` holds all that the rule needs.
    pub fn evaluate(&self, state: &dyn FrameState) -> Option<Address> {
        match *self {
            Self::Register { register, offset } => Some(Address(state.register(register)?).offset(offset)),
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
            Self::AtRegister(base, offset) => Recovered::SavedAt(Address(state.register(base)?).offset(offset)),
            Self::AtExpression(ref expression) => Recovered::SavedAt(Address(expression.evaluate(Some(cfa), state)?)),
            Self::IsCfa(offset) => Recovered::Value(cfa.offset(offset.0).0),
            Self::IsExpression(ref expression) => Recovered::Value(expression.evaluate(Some(cfa), state)?),
        })
    }
}

impl TableRow {
    pub(super) fn new(range: Range<Address>, cfa: CfaRule, return_column: DwarfRegister, coverage: Coverage) -> Self {
        Self { range, cfa, registers: Vec::new(), return_column, return_signed: false, coverage }
    }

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
