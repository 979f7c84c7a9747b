//! Linux programs, and those of other systems that use ELF.

use super::{System, bare};
use crate::base::register::{aarch64, x86};
use crate::base::target::Arch;

pub const fn system(arch: Arch) -> System {
    let (canary_offset, exit_calls) = match arch {
        Arch::X86_64 => (Some(0x28), (x86::RAX, [60, 231])),
        Arch::I386 => (Some(0x14), (x86::RAX, [1, 252])),
        Arch::Aarch64 => (None, (aarch64::x(8), [93, 94])),
    };
    System { canary_offset, exit_calls: Some(exit_calls), jumps_to_entry_point: true, ..bare(arch) }
}
