//! Judges every path of every function against its calling convention.
//!
//! The fixpoint proves most functions right at once. Where it cannot, a search of single paths either finds one that
//! shows a fault, or shows that none does. Each rule has a file under `rules`.
//!
//! An accusation needs a known `contract`, a feasible path, and a value that was followed. `exceptions` has each case in
//! which one of them is missing.

mod contract;
mod doubt;
mod exceptions;
mod explanation;
mod facts;
mod image_wide;
mod link;
mod paths;
mod report;
mod rule;
mod rules;
mod subject;

use rayon::prelude::*;
use rustc_hash::FxHashSet;

pub use doubt::{Doubt, DoubtReason};
pub use exceptions::{EXCEPTIONS, Premise};
pub use explanation::{Example, Explanation};
pub use report::{Finding, Judgement, Label, Verdict};
pub use rule::{Rule, Severity};

pub use crate::analysis::Unit;
use crate::analysis::{Analysis, Progress, Surveyed};
use contract::{Contract, FunctionTraits, Uses};
use link::{CALLEE_DEPTH, LinkedFiles};
use subject::{InstructionFacts, Site, Subject};

/// Which of the optional rules apply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub require_unwind: bool,
}

/// Checks the images as one link. Gives each image's functions, in address order.
pub fn check(units: &[Unit], settings: Settings, progress: &dyn Progress) -> Vec<Vec<Judgement>> {
    let link = LinkedFiles::new(units);
    (0..units.len()).into_par_iter().map(|unit| judge_unit(&link, unit, settings, progress)).collect()
}

/// A first pass takes each function for public and its callees to keep the convention, which settles most. The rest are
/// judged under their own contracts, with their callees analysed. So is each caller of one that may change a preserved
/// register.
fn judge_unit(files: &LinkedFiles, unit: usize, settings: Settings, progress: &dyn Progress) -> Vec<Judgement> {
    let program = files.program(unit);
    let first_pass = |analysis: &Analysis| {
        let is_entry = contract::is_process_entry(program, analysis.function);
        let subject =
            Subject::new(files, unit, analysis, if is_entry { Contract::ProcessEntry } else { Contract::Public });
        (FunctionTraits::of(&subject), rules::judge(&subject, settings).0)
    };
    let split =
        |Surveyed { function, is_called, result: (result, first) }| (Surveyed { function, is_called, result }, first);
    let (survey, mut judgements): (Vec<_>, Vec<Judgement>) =
        program.survey(progress, first_pass).into_iter().map(split).unzip();
    let (uses, mut changers) = (Uses::gather(program, &survey), FxHashSet::default());
    let is_go = |judgement: &Judgement| judgement.doubts.iter().any(|doubt| doubt.reason == DoubtReason::Go);
    let mut is_thorough: Vec<bool> = judgements.iter().map(|it| it.verdict() != Verdict::Verified).collect();
    let mut is_due: Vec<bool> =
        judgements.iter().map(|it| !(it.findings.is_empty() && it.doubts.is_empty() || is_go(it))).collect();
    for index in (0..survey.len()).filter(|&index| survey[index].result.calls_helpers && !is_go(&judgements[index])) {
        (is_due[index], is_thorough[index]) = (true, true);
    }
    while is_due.contains(&true) {
        let due = judgements.par_iter_mut().zip(&survey).enumerate().filter(|(index, _)| is_due[*index]);
        changers.par_extend(due.filter_map(|(index, (judgement, entry))| {
            let analysis = if is_thorough[index] {
                program.analyse_thoroughly(entry.function)
            } else {
                program.analyse(entry.function)
            };
            let may_change;
            (*judgement, may_change) =
                rules::judge(&Subject::new(files, unit, &analysis, uses.contract_of(entry)), settings);
            may_change.then_some(entry.function.address)
        }));
        for (index, entry) in survey.iter().enumerate() {
            is_due[index] = !is_thorough[index] && entry.result.callees.iter().any(|callee| changers.contains(callee));
            is_thorough[index] |= is_due[index];
        }
    }

    image_wide::doubt_callers_of_undecided_helpers(program, &survey, &mut judgements);
    image_wide::report_smaller_alignment_once(program, &survey, &mut judgements);
    judgements
}
