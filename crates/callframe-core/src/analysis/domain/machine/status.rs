//! The direction flag, and the signing of a return address.

use super::Machine;
use crate::analysis::domain::{KnownSlot, State, Value};
use crate::base::Register;
use crate::isa::{Link, Operand, Operation, StateChange};

impl Machine<'_> {
    pub(super) fn change(&mut self, state: &mut State, change: StateChange) {
        let (sp, flags) = (self.sp(state), state.get(Register::DIRECTION));
        match (change, self.roles.link) {
            (StateChange::Direction(is_set), _) => {
                state.set(Register::DIRECTION, if is_set { Value::BACKWARD } else { Value::FORWARD });
            }
            (StateChange::SaveFlags, _) if !flags.is_unknown() => state.add(KnownSlot { at: sp, value: flags }),
            (StateChange::RestoreFlags, _) => {
                let popped = state.read(sp.plus(-i64::from(self.roles.word)));
                state
                    .set(Register::DIRECTION, if popped.has_base_of(Value::FORWARD) { popped } else { Value::UNKNOWN });
            }
            (StateChange::SignReturn(_), Link::Register(link)) if state.get(link).as_entry().is_some() => {
                state.set(link, Value::UNKNOWN);
            }
            _ => {}
        }
    }

    /// A string instruction's pointer afterwards. Only one into the stack is worth following.
    pub(super) fn step(&mut self, state: &State, pointer: Register, by: Operand) -> Value {
        let (pointer, by) = (state.get(pointer), self.operand(state, by));
        match (by.as_constant().filter(|_| pointer.is_stack() && !by.is_presumed()), state.get(Register::DIRECTION)) {
            (Some(by), Value::FORWARD) => pointer.plus(by),
            (Some(by), Value::BACKWARD) => pointer.plus(-by),
            _ => Value::UNKNOWN,
        }
    }
}

/// A copy of the flags once `mask` has changed some of them.
pub fn masked_flags(operation: Operation, flags: Value, mask: i64) -> Value {
    let (held, mask) = (flags.offset(), mask & Value::BACKWARD.offset());
    match operation {
        Operation::And => Value::FORWARD.plus(held & mask),
        Operation::Or => Value::FORWARD.plus(held | mask),
        Operation::Xor => Value::FORWARD.plus(held ^ mask),
        _ => Value::UNKNOWN,
    }
}
