//! The program and the libraries in a process, and the files on this machine that match them.

use std::ops::Range;
use std::path::{Path, PathBuf};

use super::elf_layout::ElfLayout;
use super::link_map::{links, path_at};
use super::{Auxv, Mapping, Memory};
use crate::base::{Address, Arch};

const LARGEST_VDSO: u64 = 1 << 20;

/// A file that is loaded in a process.
#[derive(Clone, Debug)]
pub struct Module {
    /// The path as the process knew it.
    pub path: PathBuf,
    /// The addresses that it takes up.
    pub range: Range<Address>,
    /// What to add to an address in the file to get the address in the process.
    pub bias: u64,
    /// Whether this is the program itself.
    pub is_program: bool,
    /// Whether this is the dynamic loader.
    pub is_loader: bool,
    /// Where its code can be read.
    pub origin: Origin,
}

impl Module {
    /// The ELF file at `path` with its first byte mapped at `start`, and its instruction set.
    pub fn mapped_at(path: &Path, start: Address, is_program: bool) -> std::io::Result<(Self, Arch)> {
        let layout = ElfLayout::of_file(path)?;
        let (bias, origin) = (start - layout.base, Origin::File(path.into()));
        let range = start..layout.end + bias;
        Ok((Self { path: path.into(), range, bias, is_program, is_loader: false, origin }, layout.arch))
    }
}

/// Where a module's code can be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    /// A file on this machine.
    File(PathBuf),
    /// The whole file, copied from the process: the vDSO.
    Bytes(Vec<u8>),
    /// The file that was tried, and why it is missing or cannot be trusted.
    Unusable(PathBuf, String),
}

/// Where to look for files.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileSearch<'a> {
    pub program: Option<&'a Path>,
    /// A folder that stands for the process's root, or that holds its libraries. Their own paths are tried last.
    pub sysroot: Option<&'a Path>,
}

/// Lists modules by address: from the mappings if they name files, and otherwise from the loader's list.
pub fn find_modules(
    arch: Arch,
    memory: &dyn Memory,
    mappings: &[Mapping],
    auxv: &Auxv,
    search: FileSearch,
) -> Vec<Module> {
    let finder = Finder { arch, memory, mappings, auxv, search };
    let named = mappings.iter().any(|mapping| mapping.file.is_some());
    let mut modules = if named { finder.by_mappings() } else { finder.by_link_map().unwrap_or_default() };
    modules.extend(finder.vdso());
    modules.sort_by_key(|module| module.range.start);
    modules
}

struct Finder<'a> {
    arch: Arch,
    memory: &'a dyn Memory,
    mappings: &'a [Mapping],
    auxv: &'a Auxv,
    search: FileSearch<'a>,
}

/// A file that was tried for a module.
struct PossibleModule {
    file: PathBuf,
    layout: Result<ElfLayout, String>,
}

impl PossibleModule {
    fn require(mut self, fault: impl FnOnce(&ElfLayout) -> Option<String>) -> Self {
        if let Some(fault) = self.layout.as_ref().ok().and_then(fault) {
            self.layout = Err(fault);
        }
        self
    }

    fn origin(self) -> Origin {
        match self.layout {
            Ok(_) => Origin::File(self.file),
            Err(fault) => Origin::Unusable(self.file, fault),
        }
    }
}

impl Finder<'_> {
    fn by_mappings(&self) -> Vec<Module> {
        let mut modules: Vec<Module> = Vec::new();
        for (at, mapping) in self.mappings.iter().enumerate() {
            let start = mapping.range.start;
            // Several segments of a small file may all begin in its first page.
            let Some((path, 0)) = &mapping.file else { continue };
            if modules.last().is_some_and(|module| module.range.contains(&start)) {
                continue;
            }
            let files = self.mappings[at..].iter().filter_map(|mapping| Some((mapping, mapping.file.as_ref()?)));
            let parts = files.take_while(|(_, file)| file.0 == *path).map(|(mapping, _)| mapping);
            let (end, executable) = parts.fold((start, false), |all, part| (part.range.end, all.1 | part.executable));
            let is_program = self.auxv.entry_point.is_some_and(|entry| (start..end).contains(&entry));
            let loaded = ElfLayout::in_memory(self.memory, start);
            if loaded.is_none() && !executable && !is_program {
                continue;
            }
            let mut candidate = self.candidate(path, is_program, |file| difference(file, loaded.as_ref()?));
            let layout = loaded.as_ref().or(candidate.layout.as_ref().ok());
            let bias = start - layout.map_or(Address(0), |layout| layout.base);
            let end = layout.map_or(end, |layout| end.min(layout.end + bias));
            if is_program {
                candidate = candidate.require(|file| self.program_difference(file, bias));
            }
            let origin = candidate.origin();
            modules.push(Module {
                path: path.clone(),
                range: start..end,
                bias,
                is_program,
                is_loader: self.auxv.loader_bias == Some(bias),
                origin,
            });
        }
        modules
    }

    fn by_link_map(&self) -> Option<Vec<Module>> {
        let named = self.auxv.program_name.and_then(|name| path_at(self.memory, name));
        let path = named.or(self.search.program.map(Path::to_owned))?;
        let candidate = self.candidate(&path, true, |_| None);
        let (entry, layout) = (self.auxv.entry_point?, candidate.layout.clone().ok());
        let bias = layout.as_ref().map_or(0, |layout| entry - layout.entry_point);
        let candidate = candidate.require(|file| self.program_difference(file, bias));
        let mut modules = vec![self.linked_module(path, bias, entry, true, candidate)];
        let Some(ElfLayout { dynamic: Some(dynamic), loader, .. }) = layout else { return Some(modules) };

        let mut links = links(self.arch, self.memory, dynamic.start + bias..dynamic.end + bias);
        links.retain(|link| link.dynamic != dynamic.start + bias && Some(Address(link.bias)) != self.auxv.vdso);
        for link in links {
            // The loader's name is a string in the program's own code pages.
            let path = loader.clone().filter(|_| Some(link.bias) == self.auxv.loader_bias).unwrap_or(link.path);
            let candidate = self.candidate(&path, false, |file| {
                let dynamic = file.dynamic.as_ref().map(|dynamic| dynamic.start + link.bias);
                (dynamic != Some(link.dynamic)).then(|| "its layout is not that of the library that was loaded".into())
            });
            modules.push(self.linked_module(path, link.bias, link.dynamic, false, candidate));
        }
        Some(modules)
    }

    /// `inside` is any address in the module, which stands in for its end if there is no file to say.
    fn linked_module(&self, path: PathBuf, bias: u64, at: Address, is_program: bool, file: PossibleModule) -> Module {
        let file = file.require(|file| difference(file, &ElfLayout::in_memory(self.memory, file.base + bias)?));
        let range = match &file.layout {
            Ok(layout) => layout.base + bias..layout.end + bias,
            Err(_) if is_program => {
                let holder = self.mappings.iter().find(|mapping| mapping.range.contains(&at));
                holder.map_or(at..at, |mapping| mapping.range.clone())
            }
            Err(_) => Address(bias)..at,
        };
        Module { path, range, bias, is_program, is_loader: self.auxv.loader_bias == Some(bias), origin: file.origin() }
    }

    fn vdso(&self) -> Option<Module> {
        let start = self.auxv.vdso?;
        let layout = ElfLayout::in_memory(self.memory, start)?;
        let size = layout.file_size.max(layout.end - layout.base).min(LARGEST_VDSO);
        let origin = Origin::Bytes(self.memory.bytes(start, size as usize)?);
        let (range, bias) = (start..start + size, start - layout.base);
        Some(Module { path: "[vdso]".into(), range, bias, is_program: false, is_loader: false, origin })
    }

    /// The first file in which `fault` finds none, or else the first that exists.
    fn candidate(&self, path: &Path, is_program: bool, fault: impl Fn(&ElfLayout) -> Option<String>) -> PossibleModule {
        let open = |file: PathBuf| {
            let layout = ElfLayout::of_file(&file).map_err(|error| error.to_string());
            let other_arch = |layout: &ElfLayout| {
                (layout.arch != self.arch).then(|| format!("it is for {}, not {}", layout.arch, self.arch))
            };
            PossibleModule { file, layout }.require(other_arch).require(&fault)
        };
        if let Some(given) = self.search.program.filter(|_| is_program) {
            return open(given.to_owned());
        }
        // The file may have been put back, and its build ID decides whether it is the same.
        let path = path.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map_or(path, Path::new);
        let under_root = self.search.sysroot.into_iter().flat_map(|root| {
            let name = Path::new(path.file_name().unwrap_or_default());
            let tails = [path.strip_prefix("/").unwrap_or(path), path.strip_prefix("/usr").unwrap_or(name)];
            [root.join(tails[0]), root.join(tails[1]), root.join("lib").join(name), root.join(name)]
        });
        let tried = under_root.filter(|file| file.is_file()).chain([path.to_owned()]).map(open);
        tried.min_by_key(|candidate| candidate.layout.is_err()).expect("the path itself is always tried")
    }

    /// Compares what the kernel told the program, which is all there is where its first page was not kept.
    fn program_difference(&self, file: &ElfLayout, bias: u64) -> Option<String> {
        let differs = |told: Option<Address>, own: Address| told.is_some_and(|told| told != own + bias);
        (differs(self.auxv.entry_point, file.entry_point) || differs(self.auxv.program_headers, file.program_headers))
            .then(|| "its entry point is not that of the program that ran".into())
    }
}

/// Why `file` is not the file that was `loaded`.
fn difference(file: &ElfLayout, loaded: &ElfLayout) -> Option<String> {
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    match (&file.build_id, &loaded.build_id) {
        (Some(own), Some(wanted)) => {
            (own != wanted).then(|| format!("its build ID is {}, but {} was loaded", hex(own), hex(wanted)))
        }
        _ => ((file.entry_point, file.end, &file.dynamic) != (loaded.entry_point, loaded.end, &loaded.dynamic))
            .then(|| "its layout is not that of the file that was loaded".into()),
    }
}
