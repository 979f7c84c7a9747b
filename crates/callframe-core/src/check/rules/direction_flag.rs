//! `direction-flag`: the direction flag is set at a call or return.

use crate::check::paths::Story;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::isa::effect::{Effect, StateChange};

pub fn rule(story: &Story) -> Finding {
    let set = story.beats.iter().rposition(|beat| beat.effects.contains(&Effect::Change(StateChange::Direction(true))));
    let message = format!("{} {} with the direction flag set", story.subject.name(), story.verb());
    Finding::new(
        Rule::DirectionFlag,
        story.last().address,
        message,
        story.arrival(set.unwrap_or(0), "the flag is still set here"),
    )
    .after(set.map(|at| story.beats[at].address), "set here")
    .advise(
        format!("{} requires the direction flag to be clear at every call and return", story.subject.convention.name),
        "put `cld` after the backward string instruction, on every path",
    )
}
