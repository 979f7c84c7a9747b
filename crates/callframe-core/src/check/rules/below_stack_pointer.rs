//! `below-stack-pointer`: live data lies below sp, where a signal handler, a call or a push may overwrite it.

use crate::check::facts::exposure::{Exposure, Hazard, Loan, find_loan};
use crate::check::{Finding, Rule, Subject};
use crate::image::Producer;

pub fn rule(subject: &Subject, exposures: &[Exposure]) -> Option<Finding> {
    // Where a frame pointer hides it from the exits, what an unseen callee pops is only a guess.
    let rests_on_a_guess = |exposure: &Exposure| {
        let mut guessed = subject.sites().filter(|site| site.call.callee.pops.is_none() && site.call.popped > 0);
        subject.producer == Producer::Compiler && guessed.any(|site| site.address <= exposure.exposed)
    };
    let Some(exposure) = exposures.iter().find(|it| it.hazard != Hazard::HomeArea && !rests_on_a_guess(it)) else {
        return lent(subject);
    };
    let (sp, convention, depth) = (subject.sp_name(), subject.convention, exposure.depth);
    let zone = convention.red_zone;
    let (place, cause) = match exposure.hazard {
        Hazard::Call => {
            (format!("below {sp} across a call"), format!("the callee's frame overwrites what lies below {sp}"))
        }
        Hazard::Push => (format!("below {sp} across a push"), "this push overwrites it".into()),
        _ if zone.0 > 0 => ("below the red zone".into(), format!("now it is {depth} bytes below {sp}")),
        _ => (format!("below {sp}"), format!("now it is {depth} bytes below {sp}")),
    };
    let requirement = match exposure.hazard {
        Hazard::Signal if zone.0 > 0 => {
            format!("{} protects only the {zone} bytes below {sp} from signal handlers", convention.name)
        }
        Hazard::Signal => {
            format!("{} has no red zone: a signal or interrupt may overwrite anything below {sp}", convention.name)
        }
        _ => format!("a call or a push writes below {sp}, so only a function that makes neither can keep data there"),
    };
    let stored = if exposure.stored == exposure.exposed {
        format!("stored {depth} bytes below {sp}")
    } else {
        "stored here".into()
    };
    let message = format!("{} keeps data {place}", subject.name());
    let finding = Finding::new(Rule::BelowStackPointer, exposure.loaded, message, "loaded here, when it may be gone")
        .about([subject.roles.stack_pointer])
        .after(Some(exposure.stored), stored)
        .after(Some(exposure.exposed), cause)
        .advise(
            requirement,
            format!("lower {sp} to cover the data before storing it, and raise {sp} only after the last load"),
        );
    Some(finding)
}

/// A buffer below sp that a callee is given.
fn lent(subject: &Subject) -> Option<Finding> {
    // A compiler may leave a biased pointer in an argument register, and a private helper may expect one.
    let Loan { site, register, made, offset } =
        find_loan(subject, i64::MIN..0, |call| subject.producer != Producer::Compiler && !subject.is_private(call))?;
    let (sp, callee) = (subject.sp_name(), subject.callee_name(site.call));
    let message = format!("{} gives {callee} a pointer to data below {sp}", subject.name());
    let finding = Finding::new(Rule::BelowStackPointer, site.address, message, "the callee's own frame lies there")
        .after(Some(made), format!("{} points {} bytes below {sp}", subject.register_name(register), -offset))
        .advise(
            format!("a callee may overwrite anything below {sp}"),
            format!("lower {sp} to cover the data before the call"),
        );
    Some(finding)
}
