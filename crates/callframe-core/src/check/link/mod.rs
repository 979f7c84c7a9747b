//! The images that are checked together, and what a caller needs to know of a callee in any of them.

mod inputs;
mod needs;
mod opening;

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub use {inputs::Inputs, needs::CALLEE_DEPTH};

use super::{Contract, Subject, Unit};
use crate::analysis::{Callee, CalleeSource, Function, Options, Program};
use crate::base::{Address, Memo, RegisterSet, Target};
use crate::image::{Binding, ImageKind};

/// A function in one of the link's images.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Definition {
    pub unit: usize,
    pub address: Address,
}

pub struct LinkedFiles<'a> {
    programs: Vec<Program<'a>>,
    /// The imported symbols that exactly one image defines.
    definitions: FxHashMap<(Target, &'a str), Definition>,
    inputs: Memo<Definition, Inputs>,
    openings: Memo<Definition, opening::Opening>,
    alignments: Memo<(Definition, u8), u16>,
    /// What callees leave stale in a function, and what it writes itself.
    damage: Memo<(Definition, u8), (RegisterSet, RegisterSet)>,
}

impl<'a> LinkedFiles<'a> {
    pub fn new(units: &'a [Unit<'a>]) -> Self {
        let program =
            |unit: &'a Unit<'a>, externals| Program::new(unit.image, Options { externals, ..unit.options.clone() });
        let definitions = definitions(units);
        let mut programs: Vec<Program> = units.par_iter().map(|unit| program(unit, None)).collect();
        if !definitions.is_empty() {
            let summarise = |(&(target, name), at): (&(Target, &str), &Definition)| {
                let mut callee = programs[at.unit].analysed_callee(at.address);
                // What other files can call answers for itself.
                callee.clobbers = callee.clobbers - programs[at.unit].convention().preserved;
                callee.source.is_in_image().then(|| ((target, name.to_string()), callee))
            };
            let summaries: Arc<FxHashMap<(Target, String), Callee>> =
                Arc::new(definitions.par_iter().filter_map(summarise).collect());
            let linked = |unit: &'a Unit<'a>| {
                let (summaries, target) = (summaries.clone(), unit.image.target());
                program(unit, Some(Arc::new(move |name: &str| summaries.get(&(target, name.to_string())).cloned())))
            };
            programs = units.par_iter().map(linked).collect();
        }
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

fn definitions<'a>(units: &'a [Unit<'a>]) -> FxHashMap<(Target, &'a str), Definition> {
    let mut found: FxHashMap<(Target, &str), Vec<(bool, Definition)>> = FxHashMap::default();
    for image in units.iter().map(|unit| unit.image).filter(|_| units.len() > 1) {
        found.extend(image.imports().map(|(_, import)| ((image.target(), import.name.as_str()), Vec::new())));
    }
    let images = units.iter().map(|unit| unit.image).enumerate();
    for (unit, image) in images.filter(|(_, image)| units.len() > 1 && image.kind() != ImageKind::Executable) {
        let is_visible =
            |binding| binding == Binding::Exported || (binding == Binding::Hidden && image.kind() == ImageKind::Object);
        for symbol in image.symbols().iter().filter(|symbol| is_visible(symbol.binding) && !symbol.resolver) {
            if let Some(all) =
                found.get_mut(&(image.target(), image.name(symbol))).filter(|_| image.is_code(symbol.address))
            {
                all.push((symbol.weak, Definition { unit, address: symbol.address }));
            }
        }
    }
    let sole = |(key, mut all): (_, Vec<(bool, Definition)>)| {
        if all.iter().any(|&(weak, _)| !weak) {
            all.retain(|&(weak, _)| !weak);
        }
        all.dedup();
        if let [(_, definition)] = all[..] { Some((key, definition)) } else { None }
    };
    found.into_iter().filter_map(sole).collect()
}
