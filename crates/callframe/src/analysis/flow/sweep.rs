//! Reads an extent from end to end, for evidence of where a table with no bounds check ends.
//!
//! A sweep never adds code to a function. It only rules entries out.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::code::Code;
use crate::analysis::domain::{Kind, State, Value};
use crate::analysis::program::Program;
use crate::isa::effect::{Effect, Flow};
use crate::register::Register;
use crate::units::Address;

const MOST_BYTES: u64 = 1 << 22;

#[derive(Default)]
pub struct Sweep {
    /// Where instructions start.
    pub starts: FxHashSet<Address>,
    /// The targets of direct jumps and branches.
    pub labels: FxHashSet<Address>,
    /// Instructions that the one before them does not, or may not, fall into.
    pub cut_off: FxHashSet<Address>,
    /// Addresses that the code forms. Any of them may start another table.
    pub references: FxHashSet<Address>,
}

impl Sweep {
    pub fn of(program: &Program, extent: &Range<Address>) -> Self {
        let (mut sweep, mut code, mut effects) = (Self::default(), Code::new(program), Vec::new());
        let mut machine = program.new_machine(program.convention);
        let mut state = State::blank(machine.word);
        let got = program.image.got_base().filter(|_| program.roles.stub_base.is_some());
        // A page address is only the first half of one, on instruction sets that build them in two.
        let is_whole = |offset: &i64| program.roles.instruction_alignment == 1 || offset % 4096 != 0;
        let (mut address, mut is_cut_off) = (extent.start, false);
        while address < extent.end && address - extent.start < MOST_BYTES {
            effects.clear();
            let Some(instruction) = code.lift(address, &mut effects) else {
                address = address + u64::from(program.roles.instruction_alignment);
                continue;
            };
            sweep.starts.insert(address);
            if is_cut_off {
                sweep.cut_off.insert(address);
            }
            for effect in &effects {
                let (formed, displacement) = match *effect {
                    Effect::Load { from, .. } => {
                        (Some(machine.locate(&state, &from, address).0), Some(from.displacement))
                    }
                    Effect::Set { right, .. } => (None, machine.operand(&state, right).as_constant()),
                    _ => (None, None),
                };
                machine.apply(&mut state, effect, address, &mut |_| {});
                let values = formed.into_iter().chain(effect.written().map(|to| state.get(to)));
                let addresses = values.filter(|value| matches!(value.kind(), Kind::Constant | Kind::Indexed));
                sweep
                    .references
                    .extend(addresses.map(|value| value.offset()).filter(is_whole).map(|at| Address(at as u64)));
                sweep.references.extend(got.zip(displacement).map(|(got, by)| got.offset(i64::from(by as i32))));
            }
            if let Flow::Branch { target, .. } | Flow::Jump(target) = instruction.flow {
                sweep.labels.insert(target);
            }
            // What follows is reached from elsewhere. An offset from a table's stale address would seem to end it.
            if matches!(instruction.flow, Flow::Jump(_) | Flow::JumpTo(_) | Flow::Return(_)) {
                for register in (0..program.roles.general_count).map(Register::general) {
                    if state.get(register).as_constant().as_ref().is_none_or(is_whole) {
                        state.set(register, Value::UNKNOWN);
                    }
                }
            }
            is_cut_off = match instruction.flow {
                Flow::Next => is_cut_off && instruction.is_padding,
                Flow::Branch { .. } => false,
                _ => true,
            };
            address = address + u64::from(instruction.length);
        }
        sweep
    }
}
