//! `direction-flag`: the direction flag is set at a call or return.

use crate::analysis::{State, Value};
use crate::base::Register;
use crate::check::paths::WitnessPath;
use crate::check::{DoubtReason, Finding, Rule};

pub fn rule(path: &WitnessPath) -> Result<Finding, DoubtReason> {
    let flags = |state: &State| state.get(Register::DIRECTION);
    let set = path.last_end_of(|state| flags(state) == Value::FORWARD);
    let set = set.filter(|_| flags(&path.last().before) == Value::BACKWARD).ok_or(DoubtReason::UnknownDirection)?;
    let name = path.subject.convention.name;
    let requirement = format!("{name} requires the direction flag to be clear at every call and return");
    let how =
        path.steps[set].call.map_or("set here".into(), |call| format!("set by {}", path.subject.callee_name(call)));
    Ok(path
        .finding(Rule::DirectionFlag, "with the direction flag set", set, "the flag is still set here")
        .after(Some(path.steps[set].address), how)
        .advise(requirement, "put `cld` after the backward string instruction, on every path"))
}
