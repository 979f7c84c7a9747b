//! The instruction set and the operating system that code was built for.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An instruction set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Arch {
    /// 64-bit x86.
    #[serde(rename = "x86_64")]
    #[default]
    X86_64,
    /// 32-bit x86.
    #[serde(rename = "i386")]
    I386,
    /// 64-bit Arm.
    #[serde(rename = "aarch64")]
    Aarch64,
}

pub const ARCHES: [Arch; 3] = [Arch::X86_64, Arch::I386, Arch::Aarch64];

impl Arch {
    /// Bytes in a pointer, and in a general register.
    pub const fn word_size(self) -> u8 {
        match self {
            Self::I386 => 4,
            Self::X86_64 | Self::Aarch64 => 8,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::X86_64 => "x86-64",
            Self::I386 => "i386",
            Self::Aarch64 => "AArch64",
        })
    }
}

/// The system whose rules the code follows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Platform {
    /// Linux programs, and other systems that use ELF.
    #[default]
    Linux,
    /// The Linux kernel and its modules.
    LinuxKernel,
    Windows,
    /// macOS and Apple's other systems.
    Apple,
}

/// An instruction set on a platform.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Target {
    pub arch: Arch,
    pub platform: Platform,
}
