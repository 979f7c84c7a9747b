//! Judges every path of every function against its calling convention.

mod explanation;
mod report;
mod rule;

pub use explanation::{Example, Explanation};
pub use report::{Doubt, Finding, Judgement, Label, Verdict};
pub use rule::{Rule, Severity};

use crate::analysis::{Options, Progress};
use crate::image::Image;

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
pub fn check(units: &[Unit], _: Settings, progress: &dyn Progress) -> Vec<Vec<Judgement>> {
    let judge = |unit: &Unit| {
        let program = crate::analysis::Program::new(unit.image, unit.options.clone());
        let survey = program.survey(progress, |analysis| Judgement {
            address: analysis.function.address,
            name: program.name_at(analysis.function.address).into(),
            findings: Vec::new(),
            doubts: vec![Doubt { address: analysis.function.address, reason: "no rule has been run".into() }],
        });
        survey.into_iter().map(|entry| entry.result).collect()
    };
    units.iter().map(judge).collect()
}
