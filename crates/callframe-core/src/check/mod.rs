//! Judges every path of every function against its calling convention.
//!
//! The fixpoint proves most functions right at once. Where it cannot, a search of single paths either finds one that
//! shows a fault, and so tells its story, or shows that none does. Each rule has a file under `rules`.

mod dataflow;
mod explanation;
mod habits;
mod kernel;
mod link;
mod outermost;
mod paths;
mod popping;
mod report;
mod returning;
mod roles;
mod rule;
mod rules;
mod subject;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use explanation::{Example, Explanation};
pub use report::{Doubt, Finding, Judgement, Label, Verdict};
pub use rule::{Rule, Severity};

use crate::analysis::{Analysis, Options, Progress};
use crate::base::units::Address;
use crate::image::Image;
use link::Link;
use roles::Hearing;
use subject::Subject;

/// One image of a link.
pub struct Unit<'a> {
    pub image: &'a Image,
    pub options: Options,
}

/// Which of the optional rules apply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub require_unwind: bool,
}

/// Checks the images as one link. Gives each image's functions, in address order.
pub fn check(units: &[Unit], settings: Settings, progress: &dyn Progress) -> Vec<Vec<Judgement>> {
    let link = Link::new(units);
    (0..units.len()).into_par_iter().map(|unit| judge_unit(&link, unit, settings, progress)).collect()
}

/// Callees are first taken to keep the convention. A function is judged again, with its callees analysed, if it is
/// then not verified, or if one of them turns out to keep a private convention.
fn judge_unit(link: &Link, unit: usize, settings: Settings, progress: &dyn Progress) -> Vec<Judgement> {
    let program = link.program(unit);
    if program.image().is_go() {
        let undecided = |analysis: &Analysis| {
            let address = analysis.function.address;
            let doubts = vec![Doubt { address, reason: "Go code keeps a convention of its own".into() }];
            Judgement { address, name: program.name_at(address).into(), findings: Vec::new(), doubts }
        };
        return program.survey(progress, undecided).into_iter().map(|entry| entry.result).collect();
    }
    let hear = |analysis: &Analysis| {
        let subject = Subject::new(link, unit, analysis);
        Hearing::of(&subject, rules::judge(&subject, settings))
    };
    let hear_thoroughly = |function| hear(&program.analyse_thoroughly(function));
    let mut survey = program.survey(progress, |analysis| match hear(analysis) {
        first if first.is_verified() || analysis.calls().next().is_none() => first,
        _ => hear_thoroughly(analysis.function),
    });
    let mut private = FxHashSet::default();
    loop {
        let changers = survey.iter().filter(|entry| entry.result.changes_preserved());
        let new: FxHashSet<Address> =
            changers.map(|entry| entry.function.address).filter(|&at| private.insert(at)).collect();
        if new.is_empty() {
            let conduct: Vec<_> = survey.iter().map(|entry| (entry.function, entry.result.conduct)).collect();
            let mut judgements = roles::settle(program, survey);
            habits::take_into_account(program, &conduct, &mut judgements);
            return judgements;
        }
        let callers =
            survey.par_iter_mut().filter(|entry| entry.result.callees.iter().any(|callee| new.contains(callee)));
        callers.for_each(|entry| entry.result = hear_thoroughly(entry.function));
    }
}
