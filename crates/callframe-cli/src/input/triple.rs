//! Targets and instruction sets as users and compilers spell them.

use std::fmt;
use std::str::FromStr;

use callframe::target::{Arch, Platform, Target};

/// A target to build source files for.
#[derive(Clone, Copy, Debug)]
pub struct Triple {
    pub target: Target,
    /// Windows with the GNU toolchain.
    pub mingw: bool,
}

impl FromStr for Triple {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (arch, system) = text.split_once('-').unwrap_or((text, "linux"));
        let names = |words: &[&str]| words.iter().any(|word| system.contains(word));
        let platform = match () {
            () if names(&["linux"]) => Platform::Linux,
            () if names(&["apple", "darwin", "macos"]) => Platform::Apple,
            () if names(&["win", "mingw"]) => Platform::Windows,
            () => return Err("expected Linux, Windows or macOS, as in aarch64-linux-gnu or x86_64-windows-msvc"),
        };
        let mingw = platform == Platform::Windows && names(&["gnu", "mingw"]);
        Ok(Self { target: Target { arch: parse_arch(arch)?, platform }, mingw })
    }
}

impl fmt::Display for Triple {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arch = match (self.target.arch, self.target.platform) {
            (Arch::I386, _) => "i686",
            (Arch::Aarch64, Platform::Apple) => "arm64",
            (Arch::Aarch64, _) => "aarch64",
            _ => "x86_64",
        };
        let system = match self.target.platform {
            Platform::Windows if self.mingw => "w64-mingw32",
            Platform::Windows => "pc-windows-msvc",
            Platform::Apple => "apple-macos11",
            _ => "linux-gnu",
        };
        write!(f, "{arch}-{system}")
    }
}

pub fn parse_arch(text: &str) -> Result<Arch, &'static str> {
    match text.to_ascii_lowercase().as_str() {
        "x86_64" | "x86-64" | "amd64" | "x64" => Ok(Arch::X86_64),
        "i386" | "i686" | "x86" => Ok(Arch::I386),
        "aarch64" | "arm64" | "arm64e" => Ok(Arch::Aarch64),
        _ => Err("expected x86_64, i386 or aarch64"),
    }
}
