//! What a function reads before its first branch, learned without an analysis.

use super::{Definition, LinkedFiles};
use crate::base::RegisterSet;

const MOST_INSTRUCTIONS: usize = 512;

/// Includes all that [`super::Inputs`] calls certain.
#[derive(Clone, Copy, Default)]
pub struct Opening {
    /// The registers that it reads before it writes them.
    pub reads: RegisterSet,
    /// Whether it loads from its caller's stack.
    pub reads_stack: bool,
}

impl LinkedFiles<'_> {
    pub fn opening(&self, definition: Definition) -> Opening {
        self.openings.get(definition, || {
            let (program, mut effects) = (self.program(definition.unit), Vec::new());
            program.straight_line(definition.address, MOST_INSTRUCTIONS, &mut effects, |_| true);
            let mut machine = program.new_machine(program.convention());
            let (mut state, mut opening, mut written) = (machine.entry_state(), Opening::default(), RegisterSet::EMPTY);
            for effect in &effects {
                opening.reads |= effect.read().collect::<RegisterSet>() - written;
                written |= effect.written().into_iter().collect();
                machine.apply(&mut state, effect, definition.address, &mut |access| {
                    opening.reads_stack |= !access.is_store && access.at.as_cfa_offset().is_some_and(|at| at.0 >= 0);
                });
            }
            opening
        })
    }
}
