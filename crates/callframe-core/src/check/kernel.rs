//! Where the Linux kernel departs from its instruction set's convention on purpose.

use super::subject::Subject;
use crate::analysis::{Callee, Program};
use crate::base::register::{Bank, RegisterSet};
use crate::base::target::Platform;
use crate::image::SymbolKind;

fn is_kernel(program: &Program) -> bool {
    program.image().target().platform == Platform::LinuxKernel
}

/// Whether the callee is chosen at run time, through a pointer or a static call.
///
/// Inline assembly makes hypercalls and calls emulated instructions so, with conventions that the code does not show.
pub fn may_keep_any_register(program: &Program, callee: &Callee) -> bool {
    let is_static_call = |address| program.symbol_at(address).is_some_and(|name| name.starts_with("__SCT__"));
    is_kernel(program) && callee.address.is_none_or(is_static_call)
}

impl Subject<'_> {
    /// The registers that must hold their entry values at an exit.
    ///
    /// The kernel's C code keeps nothing in vector registers. Whoever uses them has saved the task's first.
    pub fn owed(&self) -> RegisterSet {
        let preserved = self.convention.preserved;
        if !is_kernel(self.program) {
            return preserved;
        }
        preserved.iter().filter(|register| !matches!(register.bank(), Bank::Vector(..))).collect()
    }

    /// Whether it lacks a function's symbol, which is how `SYM_CODE_START` marks code that is not called from C.
    pub fn is_special_kernel_code(&self) -> bool {
        let symbols = || self.program.image().symbols_at(self.analysis.function.address);
        is_kernel(self.program) && symbols().iter().all(|symbol| symbol.kind != SymbolKind::Function)
    }
}
