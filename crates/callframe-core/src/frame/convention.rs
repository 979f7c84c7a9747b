//! Names a function's convention, where a platform has several in common use.

use crate::abi::Convention;
use crate::abi::convention::Cleanup;
use crate::analysis::{Analysis, Program};
use crate::image::convention_named_by;

/// Its id and its name. One that was declared stands, then one that the symbol states, then what the returns show.
pub fn of(program: &Program, analysis: &Analysis) -> (&'static str, &'static str) {
    let (assumed, target, start) = (analysis.convention, program.image().target(), analysis.function.address);
    let is_open = program.callees_may_pop()
        && assumed.cleanup == Cleanup::Caller
        && assumed.id == Convention::default_for(target).id;
    let stated = program.symbol_at(start).and_then(convention_named_by).and_then(|id| Convention::named(id, target));
    match stated.filter(|_| is_open) {
        Some(stated) => (stated.id, stated.name),
        None if is_open && program.callee(start).pops > Some(0) => ("stdcall", "stdcall, fastcall or thiscall"),
        None => (assumed.id, assumed.name),
    }
}
