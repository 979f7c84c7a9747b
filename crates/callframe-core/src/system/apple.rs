//! macOS and Apple's other systems.

use super::{InlineTables, System, bare};
use crate::base::Arch;

pub const fn system(arch: Arch) -> System {
    System {
        inline_tables: if matches!(arch, Arch::X86_64) { Some(InlineTables::FromTable) } else { None },
        unwinds_only_at_calls: true,
        ..bare(arch)
    }
}
