//! The PDB files of Windows programs. An object file's part is read when an address in it is first asked about.

mod container;
mod machine;
mod module;
mod object;
mod records;
mod types;
mod variables;

use std::io::Cursor;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use pdb2::{FallibleIterator, IdData, IdIndex, Result, SymbolData};
use rustc_hash::{FxHashMap, FxHashSet};

use super::model::{SourceFunction, SourceLine};
use super::outline::{RangeMap, SourceOutline};
use super::{DebugFormat, Warnings, search};
use crate::base::{Address, Arch, ByteSize, Memo};
use crate::image::{Image, PdbLink, SharedBytes, SymbolKind};
use module::PdbModule;
use types::{PdbTypeReader, TypeDefinitions};

type PdbFile = pdb2::PDB<'static, Cursor<SharedBytes>>;

pub(super) struct Pdb {
    file: Mutex<PdbFile>,
    arch: Arch,
    base: Address,
    warnings: Arc<Warnings>,
    addresses: pdb2::AddressMap<'static>,
    directory: pdb2::DebugInformation<'static>,
    strings: Option<pdb2::StringTable<'static>>,
    owners: OnceLock<RangeMap<usize>>,
    modules: Memo<usize, Option<Arc<PdbModule>>>,
    inlinee_names: OnceLock<FxHashMap<IdIndex, Arc<str>>>,
    types: OnceLock<Option<(pdb2::TypeInformation<'static>, TypeDefinitions)>>,
    sources: Memo<(usize, pdb2::SymbolIndex), Option<Arc<SourceFunction>>>,
}

impl Pdb {
    pub fn find(program: &Image, warnings: &Arc<Warnings>) -> Option<Self> {
        let link = program.pdb_link()?;
        search::pdb_candidates(program, link).into_iter().filter(|path| path.is_file()).find_map(|path| {
            let found = Self::open(&path, program, link, warnings).ok().flatten();
            if found.is_none() {
                warnings.stale(&path);
            }
            found
        })
    }

    /// The CodeView that an unlinked object holds.
    pub fn of_object(object: &Image, warnings: &Arc<Warnings>) -> Option<Self> {
        let bytes = object::as_pdb(object, warnings)?;
        warnings.or_default(
            PdbFile::open(Cursor::new(bytes.into())).and_then(|file| Self::read(file, object, warnings)).map(Some),
        )
    }

    fn open(path: &Path, program: &Image, link: &PdbLink, warnings: &Arc<Warnings>) -> Result<Option<Self>> {
        let Ok(bytes) = SharedBytes::map(path) else { return Ok(None) };
        let mut file = PdbFile::open(Cursor::new(bytes))?;
        let age = file.debug_information()?.age();
        if file.pdb_information()?.guid.to_bytes_le() != link.guid || age.is_some_and(|age| age != link.age) {
            return Ok(None);
        }
        Self::read(file, program, warnings).map(Some)
    }

    fn read(mut file: PdbFile, program: &Image, warnings: &Arc<Warnings>) -> Result<Self> {
        Ok(Self {
            arch: program.target().arch,
            base: program.base(),
            warnings: warnings.clone(),
            addresses: file.address_map()?,
            strings: records::stream_names_are_sound(&mut file).and_then(|()| file.string_table().ok()),
            directory: file.debug_information()?,
            file: Mutex::new(file),
            owners: OnceLock::new(),
            modules: Memo::default(),
            inlinee_names: OnceLock::new(),
            types: OnceLock::new(),
            sources: Memo::default(),
        })
    }

    fn file(&self) -> MutexGuard<'_, PdbFile> {
        self.file.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives the program the names of its functions and data.
    pub fn name_symbols(&self, program: &mut Image) {
        program.add_symbols(self.warnings.or_default(self.symbols()));
    }

    /// Public symbols have the decorated names. Only procedures have sizes, and only they cover static functions.
    fn symbols(&self) -> Result<Vec<(String, Address, ByteSize, SymbolKind)>> {
        let (mut procedures, mut modules) = (Vec::new(), self.directory.modules()?);
        while let Some(module) = modules.next()? {
            let Some(info) = self.file().module_info(&module)? else { continue };
            let mut symbols = info.symbols()?;
            while let Some(symbol) = symbols.next()? {
                if let Some(Ok(SymbolData::Procedure(it))) = symbol.starts_scope().then(|| symbol.parse()) {
                    let entry =
                        |at| (it.name.to_string().into_owned(), at, ByteSize(it.len.into()), SymbolKind::Function);
                    procedures.extend(self.address(it.offset).map(entry));
                }
            }
        }
        let sizes: FxHashMap<_, _> = procedures.iter().map(|&(_, address, size, _)| (address, size)).collect();
        let (globals, mut public) = (self.file().global_symbols()?, Vec::new());
        let mut symbols = globals.iter();
        while let Some(symbol) = symbols.next()? {
            let Ok(SymbolData::Public(it)) = symbol.parse() else { continue };
            let Some(address) = self.address(it.offset) else { continue };
            let size = sizes.get(&address).copied();
            let kind = match (it.function || size.is_some(), it.code) {
                (true, _) => SymbolKind::Function,
                (false, true) => SymbolKind::Untyped,
                (false, false) => SymbolKind::Data,
            };
            public.push((it.name.to_string().into_owned(), address, size.unwrap_or_default(), kind));
        }
        let named: FxHashSet<Address> = public.iter().map(|&(_, address, ..)| address).collect();
        procedures.retain(|(_, address, ..)| !named.contains(address));
        Ok([public, procedures].concat())
    }

    fn module_at(&self, address: Address) -> Option<(usize, Arc<PdbModule>)> {
        let owners = || {
            let contributions = self.directory.section_contributions()?;
            let owned = contributions.filter_map(|it| Ok(self.range(it.offset, it.size).map(|code| (code, it.module))));
            Ok::<_, pdb2::Error>(owned.collect::<Vec<_>>()?.into_iter().collect())
        };
        let index = *self.owners.get_or_init(|| self.warnings.or_default(owners())).get(address)?;
        let read = || -> Result<_> {
            let Some(module) = self.directory.modules()?.nth(index)? else { return Ok(None) };
            let (mut file, sizes) = (self.file(), module.info());
            let check = |stream: &[u8]| {
                records::lines_are_sound(
                    stream.get(sizes.symbols_size as usize..)?.get(..sizes.c13_lines_size as usize)?,
                )
            };
            if file.raw_stream(sizes.stream)?.is_some_and(|stream| check(&stream).is_none()) {
                return Err(pdb2::Error::UnexpectedEof);
            }
            let info = file.module_info(&module)?;
            drop(file);
            info.map(|info| PdbModule::read(self, info).map(Arc::new)).transpose()
        };
        Some((index, self.modules.get(index, || self.warnings.or_default(read()))?))
    }

    fn inlinee_name(&self, index: IdIndex) -> Option<Arc<str>> {
        let read = || -> Result<_> {
            records::check_counts(&mut self.file(), records::IDS)?;
            let ids = self.file().id_information()?;
            let named = ids.iter().filter_map(|item| {
                Ok(match item.parse() {
                    Ok(IdData::Function(it)) => Some((item.index(), it.name.to_string().into())),
                    Ok(IdData::MemberFunction(it)) => Some((item.index(), it.name.to_string().into())),
                    _ => None,
                })
            });
            named.collect()
        };
        self.inlinee_names.get_or_init(|| self.warnings.or_default(read())).get(&index).cloned()
    }
}

impl DebugFormat for Pdb {
    fn line_at(&self, address: Address) -> Option<SourceLine> {
        // These numbers mark code that belongs to no line.
        let is_real = |line: &&SourceLine| !matches!(line.line, 0 | 0xfeefee | 0xf00f00);
        self.module_at(address)?.1.lines.get(address).filter(is_real).cloned()
    }

    fn outline_at(&self, address: Address) -> Option<Arc<SourceOutline>> {
        Some(self.module_at(address)?.1.procedures.get(address)?.outline.clone())
    }

    fn function_at(&self, address: Address) -> Option<Arc<SourceFunction>> {
        let (index, module) = self.module_at(address)?;
        let procedure = module.procedures.get(address)?;
        let load_types = || -> Result<_> {
            records::check_counts(&mut self.file(), records::TYPES)?;
            let types = self.file().type_information()?;
            let definitions = types::definitions(&types)?;
            Ok(Some((types, definitions)))
        };
        let (types, definitions) = self.types.get_or_init(|| self.warnings.or_default(load_types())).as_ref()?;
        let read = || {
            let mut types = PdbTypeReader::new(types, definitions, ByteSize(self.arch.word_size().into()))?;
            variables::source_function(self, &module, procedure, &mut types)
        };
        self.sources.get((index, procedure.symbol), || self.warnings.or_default(read()).map(Arc::new))
    }
}
