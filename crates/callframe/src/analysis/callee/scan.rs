//! Learns whether a function returns, and what it pops, from its flow alone.
//!
//! It need not know whether the function's own callees return. A compiler puts nothing of this path after a call
//! that does not, so what follows is either reachable anyway or past the function's code.

use std::ops::Range;

use rustc_hash::{FxBuildHasher, FxHashSet};

use super::Callee;
use crate::analysis::flow::Code;
use crate::analysis::functions::Function;
use crate::analysis::program::Program;
use crate::image::SideKind;
use crate::isa::Helper;
use crate::isa::effect::{Effect, Flow, Operand, Operation};
use crate::units::Address;

/// Past this many instructions, the function is taken to return.
const MOST_INSTRUCTIONS: usize = 20_000;

struct Scan<'a> {
    program: &'a Program<'a>,
    code: Code<'a>,
    effects: Vec<Effect>,
    /// Addresses to go on from, each with the extent that it was reached from.
    pending: Vec<(Address, Range<Address>)>,
    budget: usize,
}

/// What one run of instructions shows.
enum Seen {
    Nothing,
    /// A way out that may return, but does not say what it pops.
    WayOut,
    Return {
        pops: i32,
    },
}

impl Program<'_> {
    pub(super) fn scan(&self, function: Function, callee: &mut Callee) {
        let (effects, pending) = (Vec::with_capacity(8), Vec::with_capacity(16));
        let mut scan = Scan { program: self, code: Code::new(self), effects, pending, budget: MOST_INSTRUCTIONS };
        scan.pending.push((function.address, function.extent()));
        let mut visited = FxHashSet::with_capacity_and_hasher(28, FxBuildHasher);
        let (mut may_return, mut has_pads) = (false, false);
        while let Some((address, extent)) = scan.pending.pop() {
            match if visited.insert(address) { scan.run(address, extent) } else { Seen::Nothing } {
                Seen::Return { pops } => return callee.pops = Some(pops),
                Seen::WayOut if callee.pops.is_some() => return,
                Seen::WayOut => may_return = true,
                Seen::Nothing => {}
            }
            // A handler may be the only way to a return.
            if scan.pending.is_empty() && !std::mem::replace(&mut has_pads, true) {
                scan.pending.extend(scan.code.landing_pads(function.address).map(|pad| (pad, function.extent())));
            }
        }
        callee.returns = may_return;
    }
}

impl Scan<'_> {
    fn run(&mut self, mut address: Address, mut extent: Range<Address>) -> Seen {
        let program = self.program;
        if !extent.contains(&address) {
            address = program.past_stubs(address);
            if program.is_said_not_to_return(address) {
                return Seen::Nothing;
            }
            if program.helper_at(address, &[]) == Some(Helper::Returns) {
                return Seen::Return { pops: 0 };
            }
            let Some(other) = program.functions.containing(address) else { return Seen::WayOut };
            extent = other.extent();
        }
        let start = address;
        let (instruction, next) = loop {
            self.effects.clear();
            let lifted = self.code.lift_common(address, &mut ()).or_else(|| self.code.lift(address, &mut self.effects));
            let Some(instruction) = lifted.filter(|_| self.budget > 0) else { return Seen::WayOut };
            self.budget -= 1;
            address = address + u64::from(instruction.length);
            if instruction.flow != Flow::Next || address >= extent.end {
                break (instruction, address);
            }
        };
        let loaded = self.loaded_pointer();
        let mut go = |target| self.pending.push((target, extent.clone()));
        for side in program.image.side_entries(start..next) {
            go(match side.kind {
                SideKind::Jump(target) | SideKind::Fault(target) => target,
                SideKind::Replacement { resume, .. } => resume,
                _ => next,
            });
        }
        let goes_on = |target: Option<Address>| {
            let is_compiled = || program.functions.containing(start).is_some_and(|function| function.is_sized);
            next < extent.end
                && program.image.jump_table_after(extent.start..next).is_none()
                && (is_compiled() || !target.is_some_and(|to| program.is_said_not_to_return(program.past_stubs(to))))
        };
        match (instruction.flow, loaded) {
            (Flow::Next, _) if !instruction.is_padding => go(next),
            (Flow::Branch { target, .. }, _) => [next, target].into_iter().for_each(go),
            (Flow::Jump(target), _) | (Flow::JumpTo(_), Some(target)) => go(target),
            (Flow::Call(target), _) if goes_on(Some(target)) => go(next),
            (Flow::CallTo(_), target) if goes_on(target) => go(next),
            (Flow::Return(_), _) => return Seen::Return { pops: self.popped() },
            (Flow::JumpTo(_) | Flow::Leave, _) => return Seen::WayOut,
            _ => {}
        }
        Seen::Nothing
    }

    /// The constant that the last instruction loads from a fixed address, as a call through the GOT does.
    fn loaded_pointer(&self) -> Option<Address> {
        let (Effect::Load { from, .. }, image) = (self.effects.last()?, self.program.image) else { return None };
        let slot = from.registers().next().is_none().then_some(Address(from.displacement as u64))?;
        image.constant(slot, image.target().arch.word_size()).map(Address)
    }

    /// The bytes that the last instruction, a return, pops beyond the return address.
    fn popped(&self) -> i32 {
        let amounts = self.effects.iter().filter_map(|effect| match *effect {
            Effect::Set { to, operation: Operation::Add, right: Operand::Constant(amount), .. } => {
                (to == self.program.roles.stack_pointer).then_some(amount)
            }
            _ => None,
        });
        (amounts.sum::<i64>() - i64::from(self.program.image.target().arch.word_size())).max(0) as i32
    }
}
