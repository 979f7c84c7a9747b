//! `direction-flag`: the direction flag is set at a call or return.

use crate::check::paths::WitnessPath;
use crate::check::{Finding, Rule};
use crate::isa::{Effect, StateChange};

pub fn rule(path: &WitnessPath) -> Finding {
    let set = path.steps.iter().rposition(|step| step.effects.contains(&Effect::Change(StateChange::Direction(true))));
    let name = path.subject.convention.name;
    let requirement = format!("{name} requires the direction flag to be clear at every call and return");
    path.finding(Rule::DirectionFlag, "with the direction flag set", set.unwrap_or(0), "the flag is still set here")
        .after(set.map(|at| path.steps[at].address), "set here")
        .advise(requirement, "put `cld` after the backward string instruction, on every path")
}
