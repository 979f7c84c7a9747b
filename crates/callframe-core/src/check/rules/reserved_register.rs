//! `reserved-register`: a register that the platform reserves is written.

use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::Subject;

pub fn rule(subject: &Subject) -> Option<Finding> {
    let reserved = subject.convention.reserved;
    let mut effects = (!reserved.is_empty()).then(|| subject.effects())?;
    let (address, register) =
        effects.find_map(|(address, effect)| Some((address, effect.written().filter(|&to| reserved.contains(to))?)))?;
    let name = subject.register_name(register);
    let finding = Finding::new(
        Rule::ReservedRegister,
        address,
        format!("{} writes {name}, which the platform reserves", subject.name()),
        "written here",
    )
    .advise(
        format!(
            "{} keeps {name} for the system, which may rely on it or change it at any moment",
            subject.convention.name
        ),
        "use another register; saving and restoring this one is not enough",
    );
    Some(finding)
}
