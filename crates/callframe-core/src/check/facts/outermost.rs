//! Code that no function calls: the start of a process or of a thread.

use rustc_hash::FxHashSet;

use crate::analysis::{BlockId, Exit, State, Value};
use crate::base::Address;
use crate::check::{InstructionFacts, Subject};
use crate::image::{Binding, CfaRule, Coverage, ImageKind, SymbolKind};
use crate::isa::{Effect, StateChange};

impl Subject<'_> {
    /// Where a new thread starts after a system call, and the blocks from there.
    pub fn new_thread(&self) -> Option<(Address, FxHashSet<BlockId>)> {
        self.effects().find(|(_, effect)| is_system_call(effect))?;
        let graph = self.graph;
        let start = self.gives_up_frame_pointer().or_else(|| self.pops_function_and_exits())?;
        let thread: FxHashSet<BlockId> = graph.reachable(graph.instruction_at(start)?.block(), |_| true).collect();
        let follows = self.blocks.iter().any(|&block| !thread.contains(&block) && self.enters_kernel(block));
        (follows && thread.iter().any(|&block| self.calls_pointer(block))).then_some((start, thread))
    }

    /// Where the frame pointer is overwritten with no save, which marks the outermost frame.
    fn gives_up_frame_pointer(&self) -> Option<Address> {
        let pointer = self.roles.frame_pointer;
        let is_unsaved = |address| {
            let state = self.program.state_at(self.analysis, address);
            state.is_some_and(|state| state.slot_holding(Value::entry(pointer)).is_none())
        };
        Some(self.effects().find(|&(at, effect)| effect.written() == Some(pointer) && is_unsaved(at))?.0)
    }

    /// The start of a block between two system calls that pops a function from its new stack, and calls it.
    fn pops_function_and_exits(&self) -> Option<Address> {
        let graph = self.graph;
        let pops = |facts: InstructionFacts| {
            facts.sp_after.offset() > facts.sp_before.offset() && facts.accesses.iter().any(|it| !it.is_store)
        };
        let is_start = |&&block: &&BlockId| {
            self.calls_pointer(block)
                && self.facts_in(block).any(pops)
                && graph.incoming(block).all(|edge| self.enters_kernel(edge.from))
                && graph.outgoing(block).any(|edge| self.enters_kernel(edge.to))
        };
        Some(graph.block(*self.blocks.iter().find(is_start)?).start)
    }

    fn enters_kernel(&self, block: BlockId) -> bool {
        self.facts_in(block).flat_map(|facts| facts.effects).any(is_system_call)
    }

    fn calls_pointer(&self, block: BlockId) -> bool {
        self.site(block).is_some_and(|site| site.call.callee.address.is_none())
    }

    /// Whether it is a label with no type, at a place in another function's unwind record where the frame is up.
    pub fn is_a_label_in_a_frame(&self) -> bool {
        let (image, entry) = (self.image, self.function.address);
        let is_typed = image.symbols_at(entry).iter().any(|symbol| symbol.kind == SymbolKind::Function);
        let unwind = image.unwind_range_at(entry).filter(|unwind| !is_typed && unwind.range.start < entry);
        let rows = unwind.and_then(|unwind| image.unwind_rows(unwind).ok()).unwrap_or_default();
        let usual = -State::entry_sp(self.roles).offset();
        let row = rows.iter().find(|row| row.range.contains(&entry));
        row.is_some_and(|row| matches!(row.cfa, CfaRule::Register { offset, .. } if offset > usual))
    }

    /// Whether it is local and its own unwind record starts with more on the stack than a call leaves, as that of a
    /// lazy-binding trampoline does.
    pub fn is_entered_with_a_frame(&self) -> bool {
        let (image, function) = (self.image, self.function);
        let usual = -State::entry_sp(self.roles).offset();
        // In an object file, a return that suits a call shows that it is the record that is wrong.
        let returns = |exit: &Exit| matches!(exit, Exit::Return { to: Value::RETURN_ADDRESS, .. });
        let is_local = function.binding != Some(Binding::Exported)
            && (image.kind() != ImageKind::Object || !self.graph.exits().any(returns));
        let unwind =
            image.unwind_range_at(function.address).filter(|unwind| is_local && unwind.range.start == function.address);
        let rows = unwind.and_then(|unwind| image.unwind_rows(unwind).ok()).unwrap_or_default();
        let sp = self.program.isa().dwarf_number(self.roles.stack_pointer);
        rows.first().filter(|row| row.coverage == Coverage::Everywhere).is_some_and(
            |row| matches!(row.cfa, CfaRule::Register { register, offset } if Some(register) != sp || offset > usual),
        )
    }
}

fn is_system_call(effect: &Effect) -> bool {
    *effect == Effect::Change(StateChange::SystemCall)
}
