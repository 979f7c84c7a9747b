//! `reserved-register`: a register that the platform reserves is written.

use crate::check::{Finding, Rule, Subject};

pub fn rule(subject: &Subject) -> Option<Finding> {
    let reserved = subject.convention.reserved;
    let mut effects = (!reserved.is_empty()).then(|| subject.effects())?;
    let (address, register) =
        effects.find_map(|(address, effect)| Some((address, effect.written().filter(|&to| reserved.contains(to))?)))?;
    let (name, convention) = (subject.register_name(register), subject.convention.name);
    let message = format!("{} writes {name}, which the platform reserves", subject.name());
    Some(Finding::new(Rule::ReservedRegister, address, message, "written here").about([register]).advise(
        format!("{convention} keeps {name} for the system, which may rely on it or change it at any moment"),
        "use another register; saving and restoring this one is not enough",
    ))
}
