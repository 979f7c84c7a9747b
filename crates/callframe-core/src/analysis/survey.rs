//! Analyses every function of an image in parallel.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use rayon::prelude::*;
use rustc_hash::FxHashSet;

use super::flow::{self, Exit};
use super::functions::Function;
use super::program::Program;
use super::result::Analysis;
use super::skim::{Outline, OutlineCall, Skimmer};
use super::standing::{Candidate, absorbed};
use crate::base::Address;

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

impl Program<'_> {
    /// Analyses every function, and gives what `read` makes of each, in address order.
    ///
    /// `read` may also be called for code that then turns out to be no function, so it must have no side effects.
    pub fn survey<T: Send>(&self, progress: &dyn Progress, read: impl Fn(&Analysis) -> T + Sync) -> Vec<Surveyed<T>> {
        self.survey_with(progress, None, read)
    }

    /// The same, where `read_outline` can do with less. Only the functions that have no outline are analysed.
    pub fn survey_with<T: Send>(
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
        let is_alone = |it: &&Function| it.is_part && !parts.contains(&it.address) && !seen.contains(&it.address);
        let orphans = self.functions.all().iter().filter(is_alone);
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
        let calls = analysis
            .graph
            .exits()
            .filter_map(|exit| if let Exit::Call(call) = exit { Some(&call.callee) } else { None });
        let callees = calls.filter(|callee| callee.source.is_in_image()).flat_map(|callee| callee.addresses());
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
}
