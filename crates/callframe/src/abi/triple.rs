//! Target triples, as gcc, clang and Rust spell them.

use crate::target::{Arch, Platform, Target};

/// The targets on which arguments can be placed.
pub const TARGETS: [(&str, Target); 6] = [
    ("x86_64-linux-gnu", Target { arch: Arch::X86_64, platform: Platform::Linux }),
    ("x86_64-windows-msvc", Target { arch: Arch::X86_64, platform: Platform::Windows }),
    ("i686-linux-gnu", Target { arch: Arch::I386, platform: Platform::Linux }),
    ("i686-windows-msvc", Target { arch: Arch::I386, platform: Platform::Windows }),
    ("aarch64-linux-gnu", Target { arch: Arch::Aarch64, platform: Platform::Linux }),
    ("arm64-apple-macos", Target { arch: Arch::Aarch64, platform: Platform::Apple }),
];

/// The one of [`TARGETS`] that `triple` spells. MinGW, x32 and Android are not among them: their types differ.
pub fn parse(triple: &str) -> Option<Target> {
    let triple = triple.trim().to_ascii_lowercase();
    let mut words = triple.split('-');
    let arch = match words.next()? {
        "x86_64" | "amd64" | "x64" => Arch::X86_64,
        "i386" | "i486" | "i586" | "i686" | "x86" => Arch::I386,
        "aarch64" | "arm64" | "arm64e" => Arch::Aarch64,
        _ => return None,
    };
    let words: Vec<&str> = words
        .filter(|word| !matches!(*word, "pc" | "unknown" | "apple" | "redhat" | "suse" | "alpine"))
        .map(|word| word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        .collect();
    let platform = match words[..] {
        ["linux"] | ["linux", "gnu" | "musl"] => Platform::Linux,
        ["windows" | "win"] | ["windows" | "win", "msvc"] => Platform::Windows,
        ["macos" | "macosx" | "darwin" | "ios"] => Platform::Apple,
        _ => return None,
    };
    let target = Target { arch, platform };
    name(target).map(|_| target)
}

/// The usual spelling of a target, if it is one of [`TARGETS`].
pub fn name(target: Target) -> Option<&'static str> {
    TARGETS.iter().find(|(_, known)| *known == target).map(|(name, _)| *name)
}

/// The target that this program runs on, if it is one of [`TARGETS`].
pub fn host() -> Option<Target> {
    parse(&format!("{}-{}", std::env::consts::ARCH, std::env::consts::OS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_other_spellings_and_refuses_lookalikes() {
        let canonical = |triple| parse(triple).and_then(name);
        assert_eq!(canonical("x86_64-unknown-linux-gnu"), Some("x86_64-linux-gnu"));
        assert_eq!(canonical("i386-pc-windows-msvc19.33.0"), Some("i686-windows-msvc"));
        assert_eq!(canonical("aarch64-apple-darwin"), Some("arm64-apple-macos"));
        assert_eq!(canonical("arm64-apple-macosx14.0.0"), Some("arm64-apple-macos"));
        for other in ["x86_64-pc-windows-gnu", "x86_64-linux-gnux32", "i686-linux-android", "riscv64-linux-gnu", ""] {
            assert_eq!(canonical(other), None, "{other}");
        }
    }
}
