//! Windows, and UEFI, which keeps its conventions.

use super::{System, Unwinding, bare};
use crate::base::target::Arch;
use crate::base::units::ByteSize;

pub const fn system(arch: Arch) -> System {
    let (unwinding, callees_often_pop) = match arch {
        Arch::I386 => (Unwinding::HandlerChain(0), true),
        Arch::X86_64 | Arch::Aarch64 => (Unwinding::RequiredTables, false),
    };
    System {
        callees_often_pop,
        guard_page: Some(ByteSize(4096)),
        frame_pointer_is_any_base: true,
        unwinding,
        ignores_case_in_file_names: true,
        ..bare(arch)
    }
}
