//! `control-register`: a floating-point control register is left changed.

use crate::analysis::Value;
use crate::base::register::RegisterSet;
use crate::check::paths::Story;
use crate::check::report::Finding;
use crate::check::rule::Rule;
use crate::image::Producer;

/// The functions whose job it is to change the floating-point environment, or to switch to another.
const SETTERS: &str = "fesetround fesetenv feupdateenv feholdexcept fesetmode feenableexcept fedisableexcept \
    feclearexcept feraiseexcept fesetexcept fesetexceptflag fegetenv controlfp control87 fpreset setfpucw setcontext \
    swapcontext getcontext";

pub fn rule(story: &Story, registers: RegisterSet) -> Option<Finding> {
    let subject = story.subject;
    let symbol = subject.program.symbol_at(subject.analysis.function.address).unwrap_or_default();
    let register = registers.iter().find(|&register| !story.loses_track_of(Value::entry(register)))?;
    if SETTERS.split_ascii_whitespace().any(|setter| symbol.trim_start_matches('_') == setter) {
        return None;
    }
    // Compiled code restores it under a flag, or with the status bits merged in. Neither is followed.
    let writes = subject.effects().filter(|(_, effect)| effect.written() == Some(register)).count();
    if writes > 1 && subject.origin != Producer::Assembly {
        return None;
    }
    let name = subject.register_name(register);
    let changed = story.last_end_of(|state| state.get(register) == Value::entry(register))?;
    let message = format!("{} {} with {name} changed", subject.name(), story.verb());
    let finding = Finding::new(
        Rule::ControlRegister,
        story.last().address,
        message,
        story.arrival(changed, "it is not restored before this"),
    )
    .after(Some(story.beats[changed].address), "changed here")
    .advise(
        format!(
            "{} requires a function to preserve the rounding mode and the other control fields",
            subject.convention.name
        ),
        format!("store {name} first, and load that value again at every exit"),
    );
    Some(finding.into_warning())
}
