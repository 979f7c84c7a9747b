//! macOS and Apple's other systems.

use super::{System, bare};
use crate::base::target::Arch;

pub const fn system(arch: Arch) -> System {
    bare(arch)
}
