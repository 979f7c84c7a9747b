//! The images that are checked together, and what a caller needs to know of a callee in any of them.

mod inputs;
mod needs;
mod opening;

pub use {inputs::Inputs, needs::CALLEE_DEPTH};

pub use crate::analysis::Definition;

use super::{Contract, Subject};
use crate::analysis::{Callee, CalleeSource, Definitions, Function, Program, Unit, link};
use crate::base::{Memo, RegisterSet};
use crate::image::Binding;

pub struct LinkedFiles<'a> {
    programs: Vec<Program<'a>>,
    definitions: Definitions<'a>,
    inputs: Memo<Definition, Inputs>,
    openings: Memo<Definition, opening::Opening>,
    alignments: Memo<(Definition, u8), u16>,
    /// What callees leave stale in a function, and what it writes itself.
    damage: Memo<(Definition, u8), (RegisterSet, RegisterSet)>,
}

impl<'a> LinkedFiles<'a> {
    pub fn new(units: &'a [Unit<'a>]) -> Self {
        let (programs, definitions) = link(units, |_, _| true);
        let (inputs, openings, alignments, damage) = Default::default();
        Self { programs, definitions, inputs, openings, alignments, damage }
    }

    pub fn program(&self, unit: usize) -> &Program<'a> {
        &self.programs[unit]
    }

    /// Where the callee of a call in `unit` is defined, if it is in sight.
    pub fn definition(&self, unit: usize, callee: &Callee) -> Option<Definition> {
        let (program, address) = (self.program(unit), callee.address?);
        match callee.source {
            CalleeSource::InImage => Some(Definition { unit, address }),
            CalleeSource::Linked => {
                self.definitions.get(&(program.image().target(), program.symbol_at(address)?)).copied()
            }
            CalleeSource::Unseen => None,
        }
    }

    fn function(&self, definition: Definition) -> Option<Function> {
        let program = self.program(definition.unit);
        program.functions().entered_at(program.image(), definition.address)
    }

    /// Whether other files can call the function, so that it must keep the convention.
    pub fn is_global(&self, definition: Definition) -> bool {
        self.function(definition)
            .is_some_and(|function| matches!(function.binding, Some(Binding::Exported | Binding::Hidden)))
    }

    /// What `read` makes of a function that is not the one under judgement.
    fn study<T>(&self, definition: Definition, read: impl FnOnce(&Subject) -> T) -> Option<T> {
        let analysis = self.program(definition.unit).analyse(self.function(definition)?);
        Some(read(&Subject::new(self, definition.unit, &analysis, Contract::Public)))
    }
}
