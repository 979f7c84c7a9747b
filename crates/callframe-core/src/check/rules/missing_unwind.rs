//! `missing-unwind`: a function needs unwind information and has none.

use crate::base::target::{Arch, Platform};
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::check::subject::Subject;

pub fn rule(subject: &Subject) -> Option<Finding> {
    let image = subject.program.image();
    let is_windows = image.target().platform == Platform::Windows;
    // 32-bit Windows unwinds by a chain of handlers, and has no table.
    if is_windows && image.target().arch == Arch::I386 {
        return None;
    }
    let mut moments = subject.all_moments().filter(|moment| image.unwind_range_at(moment.decoded.address).is_none());
    let is_exit = |moment: &crate::check::subject::Moment| {
        matches!(moment.decoded.instruction.flow, crate::isa::effect::Flow::Return(_))
    };
    let moment =
        moments.find(|moment| moment.call.is_some() || (moment.sp_after != moment.sp_before && !is_exit(moment)))?;
    let label = if moment.call.is_some() {
        "an unwinder cannot get back through this call"
    } else {
        "from here on, an unwinder cannot find the caller"
    };
    let help = if is_windows {
        "describe the prologue with `.seh_*` directives, or MASM's `PROC FRAME`"
    } else {
        "add `.cfi_*` directives; `callframe unwind --format cfi` prints them"
    };
    let finding = Finding::new(
        Rule::MissingUnwind,
        moment.decoded.address,
        format!("{} has a frame and no unwind information", subject.name()),
        label,
    );
    Some(finding.advise("a function that moves sp or makes a call needs an entry in the unwind table", help))
}
