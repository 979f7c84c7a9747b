//! Where a function's return address carries a pointer authentication code.

use rustc_hash::FxHashSet;

use crate::analysis::{Analysis, BlockId, Program, Value};
use crate::base::Address;
use crate::isa::{Effect, Link, StateChange};

/// The instructions before which the return address is signed.
#[derive(Default)]
pub struct Signing(FxHashSet<Address>);

impl Signing {
    pub fn of(program: &Program, analysis: &Analysis) -> Self {
        let (graph, roles, mut signed) = (&analysis.graph, program.isa().roles(), Self::default());
        let instructions = graph.all_instructions();
        let mut effects = instructions.flat_map(|decoded| graph.effects(decoded));
        if roles.link == Link::Stack || !effects.any(|effect| *effect == Effect::Change(StateChange::SignReturn(true)))
        {
            return signed;
        }
        // All paths to a block agree, so the first one to reach it decides.
        let (mut pending, mut seen) = (vec![(BlockId::ENTRY, false)], FxHashSet::from_iter([BlockId::ENTRY]));
        while let Some((block, mut is_signed)) = pending.pop() {
            for decoded in graph.instructions(block) {
                if is_signed {
                    signed.0.insert(decoded.address);
                }
                for effect in graph.effects(decoded) {
                    if let Effect::Change(StateChange::SignReturn(signs)) = *effect {
                        // Stripping a copy in the link register leaves the saved one signed.
                        is_signed = signs || (is_signed && is_saved(program, analysis, decoded.address));
                    }
                }
            }
            pending.extend(graph.outgoing(block).filter(|edge| seen.insert(edge.to)).map(|edge| (edge.to, is_signed)));
        }
        signed
    }

    pub fn is_signed_at(&self, address: Address) -> bool {
        !self.0.is_empty() && self.0.contains(&address)
    }
}

fn is_saved(program: &Program, analysis: &Analysis, address: Address) -> bool {
    program.state_at(analysis, address).is_some_and(|state| {
        let sp = state.get(program.isa().roles().stack_pointer);
        state.slot_holding(Value::RETURN_ADDRESS).is_some_and(|at| !at.has_base_of(sp) || at.offset() >= sp.offset())
    })
}
