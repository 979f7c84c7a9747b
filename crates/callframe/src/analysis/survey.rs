//! Analyses every function of an image in parallel, and tells functions from their split-off parts.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::domain::Value;
use super::flow::{self, BlockId, Call, Exit};
use super::functions::Function;
use super::program::Program;
use super::result::Analysis;
use super::skim::{Outline, OutlineCall, Skimmer};
use crate::abi::Convention;
use crate::isa::Link;
use crate::isa::effect::{Effect, Operand};
use crate::units::{Address, CfaOffset};

/// Hears how far a survey has come.
pub trait Progress: Sync {
    /// This many more bytes of code are to be analysed.
    fn expect(&self, bytes: u64);
    fn advance(&self, bytes: u64);
}

impl Progress for () {
    fn expect(&self, _: u64) {}
    fn advance(&self, _: u64) {}
}

/// One function, and what the survey's reader made of its analysis.
pub struct Surveyed<T> {
    pub function: Function,
    /// Whether some function of the image calls it directly. A tail call does not count.
    pub is_called: bool,
    pub result: T,
}

struct Candidate<T> {
    function: Function,
    /// Whether it behaves like a function when it is entered as one.
    is_plausible: bool,
    /// The start of each extent that it continues in, and whether it reaches that start.
    parts: Vec<(Address, bool)>,
    /// The code that it calls which is not listed as a function.
    finds: Vec<Address>,
    result: T,
}

impl Program<'_> {
    /// Analyses every function, and gives what `read` makes of each, in address order.
    ///
    /// `read` may also be called for code that then turns out to be no function, so it must have no side effects.
    pub fn survey<T: Send>(&self, progress: &dyn Progress, read: impl Fn(&Analysis) -> T + Sync) -> Vec<Surveyed<T>> {
        self.survey_with(progress, None, read)
    }

    /// The same, for a reader that an outline is enough for. Only the functions that have none are analysed.
    pub fn skim_survey<T: Send>(
        &self,
        progress: &dyn Progress,
        read_outline: impl Fn(&Outline) -> T + Sync,
        read: impl Fn(&Analysis) -> T + Sync,
    ) -> Vec<Surveyed<T>> {
        self.survey_with(progress, Some(&read_outline), read)
    }

    fn survey_with<T: Send>(
        &self,
        progress: &dyn Progress,
        read_outline: Option<&(dyn Fn(&Outline) -> T + Sync)>,
        read: impl Fn(&Analysis) -> T + Sync,
    ) -> Vec<Surveyed<T>> {
        let called: Vec<AtomicBool> = self.functions.all().iter().map(|_| AtomicBool::new(false)).collect();
        let is_called = |address| self.functions.index_of(address).is_none_or(|at| called[at].load(Ordering::Relaxed));
        let mut wave: Vec<Function> = self.functions.all().iter().filter(|f| !f.is_part).copied().collect();
        let (mut candidates, mut seen) = (Vec::new(), FxHashSet::default());
        while !wave.is_empty() {
            let weight = |function: &Function| function.end - function.address;
            progress.expect(wave.iter().map(weight).sum());
            let first = candidates.len();
            candidates.par_extend(wave.par_iter().with_max_len(64).map_init(
                || Skimmer::new(self),
                |skimmer, &function| {
                    let candidate = match read_outline.and_then(|read| Some((skimmer.skim(function)?, read))) {
                        Some((outline, read)) => self.examine_outline(function, outline, &called, read),
                        None => self.examine(&self.analyse(function), &called, &read),
                    };
                    progress.advance(weight(&function));
                    candidate
                },
            ));
            let finds = candidates[first..].iter().flat_map(|candidate: &Candidate<T>| &candidate.finds);
            let new = finds.filter(|&&address| seen.insert(address));
            wave = new.filter_map(|&address| self.functions.entered_at(self.image, address)).collect();
        }

        let absorbed = absorbed(&candidates, is_called);
        let parts: FxHashSet<Address> = candidates.iter().flat_map(|c| &c.parts).map(|part| part.0).collect();
        let mut surveyed: Vec<Surveyed<T>> = candidates
            .into_par_iter()
            .filter(|candidate| !absorbed.contains(&candidate.function.address))
            .map(|Candidate { function, is_plausible, result, .. }| {
                let is_called = is_called(function.address);
                let is_orphan = !is_plausible && !is_called && function.may_be_part() && self.is_orphan(function);
                let result = if is_orphan { read(&flow::orphan(self, function)) } else { result };
                Surveyed { function, is_called, result }
            })
            .collect();
        let orphans = self
            .functions
            .all()
            .iter()
            .filter(|part| part.is_part && !parts.contains(&part.address) && !seen.contains(&part.address));
        surveyed.extend(orphans.map(|&function| {
            let result = read(&flow::orphan(self, function));
            Surveyed { function, is_called: false, result }
        }));
        surveyed.sort_by_key(|entry| entry.function.address);
        surveyed
    }

    /// Marks the listed ones among `callees` as called, and gives the others.
    fn note_calls(&self, callees: impl Iterator<Item = Address>, called: &[AtomicBool]) -> Vec<Address> {
        let mut finds = Vec::new();
        for address in callees {
            match self.functions.index_of(address) {
                // A part that is called is a function after all.
                Some(index) if self.functions.all()[index].is_part => finds.push(address),
                Some(index) if !called[index].load(Ordering::Relaxed) => called[index].store(true, Ordering::Relaxed),
                Some(_) => {}
                None => finds.push(address),
            }
        }
        finds
    }

    fn examine_outline<T>(
        &self,
        function: Function,
        outline: &Outline,
        called: &[AtomicBool],
        read: impl Fn(&Outline) -> T,
    ) -> Candidate<T> {
        let calls = || outline.calls.iter().filter(|call| !call.is_tail);
        let convention = self.convention_at(function.address);
        let has_no_frame = |call: &OutlineCall| call.in_image.is_none() && self.is_frameless(convention, call.sp);
        Candidate {
            function,
            is_plausible: !function.may_be_part() || !calls().any(has_no_frame),
            parts: outline.parts.clone(),
            finds: self.note_calls(calls().filter_map(|call| call.in_image), called),
            result: read(outline),
        }
    }

    fn examine<T>(&self, analysis: &Analysis, called: &[AtomicBool], read: impl Fn(&Analysis) -> T) -> Candidate<T> {
        let callees = analysis.graph.reached().filter_map(|(_, block)| match &block.exit {
            Exit::Call(call) if call.callee.sight.is_in_image() => call.callee.address,
            _ => None,
        });
        let finds = self.note_calls(callees, called);
        let reaches = |part: &Range<Address>| (part.start, analysis.graph.instruction_at(part.start).is_some());
        Candidate {
            function: analysis.function,
            is_plausible: !analysis.function.may_be_part() || self.is_plausible(analysis),
            parts: analysis.parts.iter().map(reaches).collect(),
            finds,
            result: read(analysis),
        }
    }

    /// Whether the code behaves like a function when it is entered as one.
    pub(super) fn is_plausible(&self, analysis: &Analysis) -> bool {
        analysis.makes_sense() && !self.calls_without_a_frame(analysis)
    }

    /// Whether code that nothing calls or continues in is the part of a function that was not followed there.
    pub(super) fn is_orphan(&self, function: Function) -> bool {
        let analysis = self.analyse(function);
        let strays = |exit: &Exit| matches!(exit, Exit::Return { to, .. } if *to != Value::RETURN_ADDRESS);
        Some(function.address) != self.image.entry_point()
            && !self.copies_link_first(&analysis)
            && (self.calls_without_a_frame(&analysis)
                || (analysis.is_complete() && analysis.graph.reached().any(|(_, block)| strays(&block.exit))))
    }

    /// Whether it starts by moving the link register, as assembly does to make calls without a frame.
    fn copies_link_first(&self, analysis: &Analysis) -> bool {
        let (Link::Register(link), graph) = (self.roles.link, &analysis.graph) else { return false };
        let mut effects = graph.instructions(BlockId::ENTRY).iter().take(2).flat_map(|first| graph.effects(first));
        effects.any(|effect| effect.written().is_some_and(|to| *effect == Effect::copy(to, Operand::Register(link), 8)))
    }

    /// Whether it calls out of the image with no aligned frame of its own, as only a part of a function does.
    pub(super) fn calls_without_a_frame(&self, analysis: &Analysis) -> bool {
        analysis.graph.reached().any(|(_, block)| {
            matches!(&block.exit, Exit::Call(call) if !call.callee.sight.is_in_image() && self.has_no_frame_at(analysis, call))
        })
    }

    pub(super) fn has_no_frame_at(&self, analysis: &Analysis, call: &Call) -> bool {
        call.callee.helper.is_none()
            && call.sp.as_cfa_offset().is_some_and(|sp| self.is_frameless(analysis.convention, sp))
    }

    fn is_frameless(&self, convention: &Convention, sp: CfaOffset) -> bool {
        if self.roles.link == Link::Stack { sp.0 % convention.stack_alignment.0 as i64 != 0 } else { sp.0 >= 0 }
    }
}

/// The candidates that are parts of others. A part that is analysed alone may well jump back into its parent.
fn absorbed<T>(candidates: &[Candidate<T>], is_called: impl Fn(Address) -> bool) -> FxHashSet<Address> {
    let mut visitors: FxHashMap<Address, Vec<(&Candidate<T>, bool)>> = FxHashMap::default();
    for candidate in candidates {
        for &(start, reaches_start) in &candidate.parts {
            visitors.entry(start).or_default().push((candidate, reaches_start));
        }
    }
    let standing = |c: &Candidate<T>| {
        let is_certain = !c.function.may_be_part() || is_called(c.function.address);
        (is_certain, c.is_plausible, c.function.end - c.function.address)
    };
    let is_absorbed = |part: &&Candidate<T>| {
        let absorbs = |&(parent, reaches_start): &(&Candidate<T>, bool)| {
            let is_mutual = part.parts.iter().any(|visited| visited.0 == parent.function.address);
            if is_mutual { standing(parent) > standing(part) } else { reaches_start || !part.is_plausible }
        };
        !standing(part).0 && visitors.get(&part.function.address).is_some_and(|all| all.iter().any(absorbs))
    };
    candidates.iter().filter(is_absorbed).map(|part| part.function.address).collect()
}
