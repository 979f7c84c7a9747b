//! Code that no function calls: the start of a process or of a thread.

use rustc_hash::FxHashSet;

use super::subject::Subject;
use crate::analysis::{BlockId, Exit, State, Value};
use crate::image::{Binding, CfaRule, Coverage, Kind};
use crate::isa::effect::{Effect, Mode};
use crate::target::Platform;
use crate::units::Address;

impl Subject<'_> {
    /// Where a new thread starts after a system call, and the blocks from there.
    ///
    /// It gives up the frame pointer without saving it, calls its function, and ends with another system call.
    pub fn new_thread(&self) -> Option<(Address, FxHashSet<BlockId>)> {
        let is_system_call = |effect: &Effect| *effect == Effect::Mode(Mode::SystemCall);
        self.effects().find(|(_, effect)| is_system_call(effect))?;
        let (graph, pointer) = (&self.analysis.graph, self.roles.frame_pointer);
        let is_unsaved = |address| {
            let state = self.program.state_at(self.analysis, address);
            state.is_some_and(|state| state.slot_holding(Value::entry(pointer)).is_none())
        };
        let (start, _) = self.effects().find(|&(at, effect)| effect.written() == Some(pointer) && is_unsaved(at))?;
        let first = graph.instruction_at(start)?.block();
        let (mut pending, mut thread) = (vec![first], FxHashSet::from_iter([first]));
        while let Some(block) = pending.pop() {
            pending.extend(graph.outgoing(block).map(|edge| edge.to).filter(|&to| thread.insert(to)));
        }
        let enters_kernel = |block| self.moments(block).flat_map(|moment| moment.effects).any(is_system_call);
        let calls_pointer = |&block: &BlockId| self.site(block).is_some_and(|site| site.call.callee.address.is_none());
        let follows = self.blocks.iter().any(|&block| !thread.contains(&block) && enters_kernel(block));
        (follows && thread.iter().any(calls_pointer)).then_some((start, thread))
    }

    /// Whether it is local and its own unwind record starts with more on the stack than a call leaves, as that of a
    /// lazy-binding trampoline does.
    pub fn is_entered_with_a_frame(&self) -> bool {
        let (image, function) = (self.program.image(), self.analysis.function);
        let usual = -State::entry_sp(self.roles, self.word as u8).offset();
        let is_local = image.kind() != Kind::Object && function.binding != Some(Binding::Exported);
        let unwind =
            image.unwind_range_at(function.address).filter(|unwind| is_local && unwind.range.start == function.address);
        let rows = unwind.and_then(|unwind| image.unwind_rows(unwind).ok()).unwrap_or_default();
        let sp = self.program.isa().dwarf_number(self.roles.stack_pointer);
        rows.first().filter(|row| row.coverage == Coverage::Everywhere).is_some_and(
            |row| matches!(row.cfa, CfaRule::Register { register, offset } if Some(register) != sp || offset > usual),
        )
    }

    /// Whether the system starts a process here, with no return address and an sp that no call has moved.
    pub fn is_process_entry(&self) -> bool {
        let (image, address) = (self.program.image(), self.analysis.function.address);
        let is_unix = image.target().platform == Platform::Linux;
        let never_returns =
            || !self.blocks.iter().any(|&block| matches!(self.analysis.graph.block(block).exit, Exit::Return { .. }));
        is_unix
            && (image.entry_point() == Some(address) || self.program.symbol_at(address) == Some("_start"))
            && never_returns()
    }
}
