//! Chooses the compiler and its flags for a target.

use anyhow::{Context, bail};
use callframe_core::abi::triple::Triple;
use callframe_core::base::{Arch, Platform};

use super::source::{SourceLanguage, Toolchain};

impl Toolchain<'_> {
    pub(super) fn default_flags(&self) -> &'static str {
        // Left to itself, clang writes CodeView there, from which `abi` reads no prototypes.
        if self.triple.is_some_and(|it| it.target.platform == Platform::Windows && !it.mingw) {
            "-O0 -gdwarf"
        } else {
            "-O0 -g"
        }
    }

    pub(super) fn flags_or(&self, default: &str) -> anyhow::Result<Vec<String>> {
        shlex::split(self.flags.unwrap_or(default)).context("--cflags has an unclosed quote")
    }

    pub(super) fn compiler(&self, language: SourceLanguage) -> anyhow::Result<Vec<String>> {
        let [variable, host, gcc, clang] = if language == SourceLanguage::Cxx {
            ["CXX", "c++", "g++", "clang++"]
        } else {
            ["CC", "cc", "gcc", "clang"]
        };
        let chosen = std::env::var(variable).ok().filter(|words| !words.trim().is_empty());
        let words = chosen.unwrap_or_else(|| match self.triple {
            None => host.into(),
            Some(triple) if triple.mingw || triple.target.platform == Platform::Linux => format!("{triple}-{gcc}"),
            Some(_) => newest_on_path(clang).unwrap_or(clang.into()),
        });
        let mut command = shlex::split(&words).with_context(|| format!("${variable} has an unclosed quote"))?;
        if let Some(triple) = self.triple.filter(|_| words.contains("clang")) {
            command.push(format!("--target={triple}"));
        }
        Ok(command)
    }

    pub(super) fn nasm(&self) -> anyhow::Result<Vec<String>> {
        let format = match self.triple.map(|Triple { target, .. }| (target.arch, target.platform)) {
            None | Some((Arch::X86_64, Platform::Linux | Platform::LinuxKernel)) => "elf64",
            Some((Arch::I386, Platform::Linux | Platform::LinuxKernel)) => "elf32",
            Some((Arch::X86_64, Platform::Windows)) => "win64",
            Some((Arch::I386, Platform::Windows)) => "win32",
            Some((Arch::X86_64, Platform::Apple)) => "macho64",
            Some((arch, _)) => bail!("nasm does not assemble for {arch}; name a file in GNU syntax `.s` or `.S`"),
        };
        let flags = self.flags_or(if format.starts_with("elf") { "-g -F dwarf" } else { "" })?;
        Ok([vec!["nasm".into(), "-f".into(), format.into()], flags].concat())
    }
}

/// `program` if it is on the path, and otherwise its highest version there: Debian installs `clang-19` with no `clang`.
fn newest_on_path(program: &str) -> Option<String> {
    let path = std::env::var_os("PATH")?;
    let entries = std::env::split_paths(&path).filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let versions = entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let version = match name.strip_prefix(program)?.trim_end_matches(std::env::consts::EXE_SUFFIX) {
            "" => u32::MAX,
            suffix => suffix.strip_prefix('-')?.parse().ok()?,
        };
        Some((version, name))
    });
    versions.max().map(|(_, name)| name)
}
