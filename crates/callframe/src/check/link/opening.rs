//! What a function reads before its first branch, learned without an analysis.

use super::{Definition, Link};
use crate::isa::effect::Flow;
use crate::register::RegisterSet;

const MOST_INSTRUCTIONS: usize = 512;

/// Includes all that [`super::Inputs`] calls certain.
#[derive(Clone, Copy, Default)]
pub struct Opening {
    /// The registers that it reads before it writes them.
    pub reads: RegisterSet,
    /// Whether it loads from its caller's stack.
    pub reads_stack: bool,
}

impl Link<'_> {
    pub fn opening(&self, definition: Definition) -> Opening {
        self.openings.get(definition, || self.read_opening(definition).unwrap_or_default())
    }

    fn read_opening(&self, definition: Definition) -> Option<Opening> {
        let (program, mut address) = (self.program(definition.unit), definition.address);
        let section = program.image().section_at(address)?;
        let mut lifter = program.isa().lifter(program.image().section_bytes(section), section.range.start);
        let mut machine = program.new_machine(program.convention());
        let (mut state, mut effects) = (machine.entry_state(), Vec::new());
        let (mut opening, mut written) = (Opening::default(), RegisterSet::EMPTY);
        for _ in 0..MOST_INSTRUCTIONS {
            effects.clear();
            let Some(instruction) = lifter.lift(address, &mut effects) else { break };
            for effect in &effects {
                opening.reads |= effect.read().collect::<RegisterSet>() - written;
                written |= effect.written().into_iter().collect();
                machine.apply(&mut state, effect, address, &mut |access| {
                    opening.reads_stack |= !access.is_store && access.at.as_cfa_offset().is_some_and(|at| at.0 >= 0);
                });
            }
            address = match instruction.flow {
                Flow::Next | Flow::Call(_) | Flow::CallTo(_) => address + u64::from(instruction.length),
                Flow::Jump(target) => target,
                _ => break,
            };
        }
        Some(opening)
    }
}
