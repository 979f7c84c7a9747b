//! `control-register`: a floating-point control register is left changed.

use crate::analysis::Value;
use crate::base::RegisterSet;
use crate::check::paths::WitnessPath;
use crate::check::{Finding, Rule};
use crate::image::Producer;

/// The functions whose job it is to change the floating-point environment, or to switch to another.
const SETTERS: &str = "fesetround fesetenv feupdateenv feholdexcept fesetmode feenableexcept fedisableexcept \
    feclearexcept feraiseexcept fesetexcept fesetexceptflag fegetenv controlfp control87 fpreset setfpucw setcontext \
    swapcontext getcontext";

pub fn rule(path: &WitnessPath, registers: RegisterSet) -> Option<Finding> {
    let subject = path.subject;
    let symbol = subject.program.symbol_at(subject.function.address).unwrap_or_default();
    let register = registers.iter().find(|&register| !path.loses_track_of(Value::entry(register)))?;
    if SETTERS.split_ascii_whitespace().any(|setter| symbol.trim_start_matches('_') == setter) {
        return None;
    }
    // Compiled code restores it under a flag, or with the status bits merged in. Neither is followed.
    let writes = subject.effects().filter(|(_, effect)| effect.written() == Some(register)).count();
    if writes > 1 && subject.producer != Producer::Assembly {
        return None;
    }
    let name = subject.register_name(register);
    let changed = path.last_end_of(|state| state.get(register) == Value::entry(register))?;
    let convention = subject.convention.name;
    let requirement =
        format!("{convention} requires a function to preserve the rounding mode and the other control fields");
    let finding =
        path.finding(Rule::ControlRegister, &format!("with {name} changed"), changed, "it is not restored before this");
    let help = format!("store {name} first, and load that value again at every exit");
    Some(
        finding
            .after(Some(path.steps[changed].address), "changed here")
            .about([register])
            .advise(requirement, help)
            .into_warning(),
    )
}
