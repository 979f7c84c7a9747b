//! The three kinds of rule that lead from a frame to its caller.

mod derived;
mod table;

pub(super) use table::TableRule;

use super::stack::End;
use crate::abi::convention::FrameRecord;
use crate::base::{Address, Arch, Register};
use crate::isa;
use crate::process::{Memory, Registers};

pub(super) trait StepRule {
    fn cfa(&self, frame: Context) -> Result<Address, End>;

    fn apply(&self, frame: Context) -> Result<Applied, End>;

    /// Whether a wrong value in `register` would give a wrong CFA.
    fn relies_on(&self, register: Register) -> bool;
}

/// What a rule is applied to.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub arch: Arch,
    pub registers: &'a Registers,
    pub memory: &'a dyn Memory,
}

/// Where a value of the caller's is now.
#[derive(Clone, Copy)]
enum Kept {
    Value(u64),
    At(Address),
}

/// What a rule says of the caller.
pub(super) struct Applied {
    pub cfa: Address,
    /// All but pc.
    pub registers: Registers,
    /// `None` in the outermost frame.
    pub return_address: Option<u64>,
    pub return_slot: Option<Address>,
    /// Where each register that was saved on the stack is.
    pub saves: Vec<(Register, Address)>,
}

impl Context<'_> {
    fn word(&self, address: Address) -> Result<u64, End> {
        self.memory.word(self.arch, address).ok_or(End::Unreadable(address))
    }

    /// Addresses wrap at the width of a register.
    fn wrap(&self, address: Address) -> Address {
        Address(address.0 & u64::MAX >> (64 - 8 * self.arch.word_size()))
    }

    fn caller(
        &self,
        cfa: Address,
        return_address: Option<Kept>,
        kept: impl IntoIterator<Item = (Register, Kept)>,
    ) -> Result<Applied, End> {
        let (return_address, return_slot) = match return_address {
            Some(Kept::At(slot)) => (Some(self.word(slot)?), Some(slot)),
            Some(Kept::Value(value)) => (Some(value), None),
            None => (None, None),
        };
        let (mut registers, mut saves) = (Registers::new(Address(0)), Vec::new());
        registers.set(isa::of(self.arch).roles().stack_pointer, cfa.0);
        for (register, kept) in kept {
            match kept {
                Kept::Value(value) => registers.set(register, value),
                Kept::At(slot) => {
                    self.word(slot).into_iter().for_each(|value| registers.set(register, value));
                    saves.push((register, slot));
                }
            }
        }
        Ok(Applied { cfa, registers, return_address, return_slot, saves })
    }

    /// Reads the caller's frame pointer and the return address from the record that the frame pointer is `at`.
    pub fn through_frame_record(&self, at: Address, record: FrameRecord) -> Result<Applied, End> {
        let slot = |index: i8| at.offset(i64::from(index) * i64::from(self.arch.word_size()));
        let frame_pointer = (isa::of(self.arch).roles().frame_pointer, Kept::At(slot(record.frame_pointer)));
        let cfa = slot(record.cfa.unwrap_or(record.return_address + 1));
        self.caller(cfa, Some(Kept::At(slot(record.return_address))), [frame_pointer])
    }
}
