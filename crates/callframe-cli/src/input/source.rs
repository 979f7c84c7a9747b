//! Builds source files that are given in place of binaries.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use callframe_core::abi::triple::Triple;
use callframe_core::base::target::{Arch, Platform};
use tempfile::TempDir;

use crate::output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    /// C, and assembly in the syntax of the C compiler's assembler.
    C,
    Cxx,
    Nasm,
}

impl Language {
    pub fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "c" | "i" | "s" | "S" | "sx" => Some(Self::C),
            "cc" | "cpp" | "cxx" | "c++" | "C" | "ii" => Some(Self::Cxx),
            "asm" | "nasm" => Some(Self::Nasm),
            _ => None,
        }
    }
}

/// A file that a compiler made. It is removed when this is dropped.
pub struct Built {
    pub path: PathBuf,
    _folder: TempDir,
}

/// How to build: for the host unless there is a target, and with the default flags unless there are others.
pub struct Toolchain<'a> {
    pub triple: Option<Triple>,
    pub flags: Option<&'a str>,
}

impl Toolchain<'_> {
    pub fn object(&self, source: &Path, language: Language) -> anyhow::Result<Built> {
        let command = match language {
            Language::Nasm => self.nasm()?,
            _ => [self.compiler(language)?, self.flags_or(self.default_flags())?, vec!["-c".into()]].concat(),
        };
        build(command, source, "o", &[])
    }

    /// Links a program. Flags follow the source, so that they may name libraries and further files.
    pub fn program(&self, source: &Path, language: Language, extra_flags: &[&str]) -> anyhow::Result<Built> {
        let mut flags: Vec<String> = extra_flags.iter().map(|&flag| flag.into()).collect();
        if has_entry_point(source) {
            flags.extend(["-nostartfiles".into(), "-no-pie".into()]);
        } else if language == Language::Nasm {
            flags.push("-no-pie".into());
        }
        if language == Language::Nasm {
            let object = self.object(source, language)?;
            return build(self.compiler(Language::C)?, &object.path, "", &flags);
        }
        flags.extend(self.flags_or(self.default_flags())?);
        build(self.compiler(language)?, source, "", &flags)
    }

    fn default_flags(&self) -> &'static str {
        // Left to itself, clang writes CodeView there, from which `abi` reads no prototypes.
        if self.triple.is_some_and(|it| it.target.platform == Platform::Windows && !it.mingw) {
            "-O0 -gdwarf"
        } else {
            "-O0 -g"
        }
    }

    fn flags_or(&self, default: &str) -> anyhow::Result<Vec<String>> {
        shlex::split(self.flags.unwrap_or(default)).context("--cflags has an unclosed quote")
    }

    fn compiler(&self, language: Language) -> anyhow::Result<Vec<String>> {
        let [variable, host, gcc, clang] =
            if language == Language::Cxx { ["CXX", "c++", "g++", "clang++"] } else { ["CC", "cc", "gcc", "clang"] };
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

    fn nasm(&self) -> anyhow::Result<Vec<String>> {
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

/// Whether the source has a label `_start`, which would clash with the C library's. The build reports an unreadable one.
fn has_entry_point(source: &Path) -> bool {
    let bytes = std::fs::read(source).unwrap_or_default();
    let is_label = |line: &str| line.split([':', ';']).next().is_some_and(|label| label.trim() == "_start");
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').lines().any(is_label)
}

/// Prints and runs `command SOURCE -o OUTPUT trailing`. The compiler's own messages pass through.
fn build(command: Vec<String>, source: &Path, extension: &str, trailing: &[String]) -> anyhow::Result<Built> {
    let name = source.display();
    source.metadata().with_context(|| name.to_string())?;
    let folder = tempfile::Builder::new().prefix("callframe-").tempdir().context("cannot make a temporary folder")?;
    let path = folder.path().join(source.file_name().unwrap_or_default()).with_extension(extension);

    let looks_like_a_flag = source.to_string_lossy().starts_with(['-', '@']);
    let source = if looks_like_a_flag { Path::new(".").join(source) } else { source.into() };
    let mut words: Vec<OsString> = command.iter().map(Into::into).collect();
    words.extend([source.into(), "-o".into(), path.clone().into()]);
    words.extend(trailing.iter().map(Into::into));
    let shown = words.iter().map(|word| word.to_string_lossy()).map(|word| {
        if word.contains([' ', '\'', '"', '$']) {
            shlex::try_quote(&word).unwrap_or_default().into_owned()
        } else {
            word.into()
        }
    });
    output::note(format_args!("running {}", shown.collect::<Vec<_>>().join(" ")));

    let program = command.first().context("the compiler's command is empty")?;
    match Command::new(program).args(&words[1..]).stdin(Stdio::null()).stdout(io::stderr()).status() {
        Ok(status) if status.success() => Ok(Built { path, _folder: folder }),
        Ok(status) => bail!("{name}: `{program}` could not build it ({status})"),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let other = if program == "nasm" { "" } else { ", or name another compiler in $CC (or $CXX for C++)" };
            bail!("{name}: `{program}` is needed to build it, and was not found; install it{other}")
        }
        Err(error) => Err(error).with_context(|| format!("{name}: cannot run `{program}`")),
    }
}
