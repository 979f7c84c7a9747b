//! Judges every path of every function against its calling convention.
//!
//! The fixpoint proves most functions right at once. Where it cannot, a search of single paths either finds one that
//! shows a fault, and so tells its story, or shows that none does. Each rule has a file under `rules`.

mod dataflow;
mod explanation;
mod link;
mod paths;
mod report;
mod returning;
mod roles;
mod rule;
mod rules;
mod subject;

use rayon::prelude::*;

pub use explanation::{Example, Explanation};
pub use report::{Doubt, Finding, Judgement, Label, Verdict};
pub use rule::{Rule, Severity};

use crate::analysis::{Options, Progress};
use crate::image::Image;
use link::Link;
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
    let judge = |unit: usize| {
        let program = link.program(unit);
        let survey = program.survey(progress, |analysis| {
            let subject = Subject::new(&link, unit, analysis);
            roles::Hearing::of(&subject, rules::judge(&subject, settings))
        });
        roles::settle(program, survey)
    };
    (0..units.len()).into_par_iter().map(judge).collect()
}
