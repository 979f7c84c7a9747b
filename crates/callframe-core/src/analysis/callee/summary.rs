//! Reads a callee's summary from its analysis.

use super::{Callee, Derived};
use crate::analysis::decide;
use crate::analysis::domain::{State, Value};
use crate::analysis::flow::{self, Exit};
use crate::analysis::program::Program;
use crate::base::{Address, Bank, Part, Register, RegisterSet};
use crate::image::Binding;

impl Program<'_> {
    /// The summary of the function at `address`, with its own callees summarised to `depth`.
    pub(super) fn summarise(&self, address: Address, depth: u8) -> Derived {
        let quick = self.callee(address);
        let Some(function) = self.functions.entered_at(self.image, address) else {
            return Derived { callee: quick, rests_on: [].into() };
        };
        let analysis = flow::follow(self, function, depth);
        let mut rests_on: Vec<Address> = analysis.callees().collect();
        rests_on.sort_unstable();
        rests_on.dedup();
        if !analysis.returns_to_caller() && !(analysis.is_complete() && self.is_private_assembly(address)) {
            return Derived { callee: quick, rests_on: rests_on.into() };
        }

        // What a faulty function pops means nothing.
        let is_sound = analysis.returns_to_caller();
        let (mut clobbers, mut returns, mut pops) = (RegisterSet::EMPTY, false, quick.pops);

        let exits = analysis.graph.reached().filter(|(_, block)| block.exit.leaves()).map(|(id, _)| id);
        self.replay_blocks(&analysis, exits, |step| {
            match step.exit {
                Exit::Return { sp, .. } => pops = pops.or(decide::popped(self.roles, *sp).filter(|_| is_sound)),
                Exit::TailCall(call) if call.callee.returns => clobbers |= call.callee.clobbers,
                _ => return,
            }
            returns = true;
            clobbers |= self.changed_in(step.after, self.roles.all);
            if step.after.get(Register::DIRECTION) != Value::FORWARD {
                clobbers.insert(Register::DIRECTION);
            }
        });
        // An exported function answers for itself. Its fault is not also its callers'.
        let mut allowed = self.conventional(analysis.convention, None).clobbers;
        if function.binding != Some(Binding::Exported) {
            allowed |= analysis.convention.preserved | RegisterSet::of(&[Register::DIRECTION]);
        }
        Derived { callee: Callee { returns, pops, clobbers: clobbers & allowed, ..quick }, rests_on: rests_on.into() }
    }

    /// Those of `written`, and the other parts of its vector registers, that have lost their entry values.
    pub(super) fn changed_in(&self, state: &State, written: RegisterSet) -> RegisterSet {
        let parts = |register: Register| match register.bank() {
            Bank::Vector(number, _) => Part::ALL.map(|part| Register::vector(number, part)),
            _ => [register; 3],
        };
        let candidates = if written == self.roles.all { written } else { written.iter().flat_map(parts).collect() };
        (candidates & self.roles.all).iter().filter(|&register| state.get(register) != Value::entry(register)).collect()
    }
}
