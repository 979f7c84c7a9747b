//! Opening a file, and listing its functions.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use callframe_core::analysis::{self, Options, Program};
use callframe_core::base::Address;
use callframe_core::base::error::{self, ErrorKind};
use callframe_core::debuginfo::DebugInfo;
use callframe_core::image::{self, Image};
use callframe_core::listing::{self, ListedFunction, ListedGap};

use super::{Arch, Error};

/// An address in a file, as `objdump -d` shows it. It prints as `0x1040` or `.text+0x40`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Place {
    /// The section that `address` is counted from. Only a relocatable file has one.
    pub section: Option<String>,
    /// The address.
    pub address: u64,
}

impl Place {
    pub(super) fn of(image: &Image, address: Address) -> Self {
        let place = image.place(address);
        Self { section: place.section.map(Into::into), address: place.address.0 }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.section {
            Some(section) => f.pad(&format!("{section}+{:#x}", self.address)),
            None => f.pad(&format!("{:#x}", self.address)),
        }
    }
}

/// An instruction beyond which the code could not be followed or judged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Doubt {
    /// The instruction.
    pub place: Place,
    /// Why, in words that may change.
    pub reason: String,
}

/// A function, and how much stack it takes.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// The demangled name. With no symbol, it is `sub_` and the address.
    pub name: String,
    /// The name as the file spells it, or the same as `name` if there is no symbol.
    pub symbol: String,
    /// Its first instruction.
    pub place: Place,
    /// The most bytes that `CFA - sp` reaches, which on x86 include the return address.
    pub frame_size: u64,
    /// Whether sp also moves by an amount that is known only at run time. `frame_size` is then the fixed part.
    pub dynamic: bool,
    /// The bytes that are used below sp.
    pub red_zone: u64,
    /// Whether every reachable instruction was followed. If not, the frame may be larger than `frame_size`.
    pub complete: bool,
    /// Where it could not be followed.
    pub doubts: Vec<Doubt>,
}

impl Function {
    pub(super) fn of(listed: ListedFunction) -> Self {
        let doubt = |gap: ListedGap| Doubt {
            place: Place { section: gap.section, address: gap.address.0 },
            reason: gap.reason,
        };
        Self {
            name: listed.name,
            symbol: listed.symbol,
            place: Place { section: listed.section, address: listed.address.0 },
            frame_size: listed.frame_size.0,
            dynamic: listed.dynamic,
            red_zone: listed.red_zone.0,
            complete: listed.complete,
            doubts: listed.gaps.into_iter().map(doubt).collect(),
        }
    }
}

self_cell::self_cell! {
    struct OwnedProgram {
        owner: Arc<Image>,
        #[not_covariant]
        dependent: Program,
    }
}

/// One object, library or executable, with its debug information if any can be found.
///
/// The file is mapped, so it must not change while this lives. Threads may share a `Binary`.
pub struct Binary {
    program: OwnedProgram,
    pub(super) debug: DebugInfo,
}

impl Binary {
    /// Opens a file that holds one binary. It may be compressed with gzip, xz or zstd.
    ///
    /// # Errors
    ///
    /// If the file cannot be read, is of another kind, or is an archive or universal file that does not hold exactly
    /// one binary.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        match <[_; 1]>::try_from(image::open(path).map_err(Error)?) {
            Ok([only]) => only.map(Self::new).map_err(Error),
            Err(all) => {
                let cause = format_args!("it holds {} binaries; use `Binary::open_all`", all.len());
                Err(Error::new(ErrorKind::Unsupported, path, cause))
            }
        }
    }

    /// Opens each member of an archive, each slice of a universal file, or the one binary of any other file.
    ///
    /// # Errors
    ///
    /// If the file cannot be read or is of another kind. A bad member has its own error, and does not cost the others.
    pub fn open_all(path: impl AsRef<Path>) -> Result<Vec<Result<Self, Error>>, Error> {
        let images = image::open(path.as_ref()).map_err(Error)?;
        Ok(images.into_iter().map(|image| image.map(Self::new).map_err(Error)).collect())
    }

    fn new(image: Image) -> Self {
        let (image, debug) = DebugInfo::attach(image);
        Self { program: OwnedProgram::new(image, |image| Program::new(image, Options::default())), debug }
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        self.image().path()
    }

    /// Its name in an archive or a universal file.
    pub fn member(&self) -> Option<&str> {
        self.image().member()
    }

    /// Its instruction set.
    pub fn arch(&self) -> Arch {
        Arch::of(self.image().target().arch)
    }

    /// Analyses every function, in parallel. The largest frame comes first.
    pub fn functions(&self) -> Vec<Function> {
        self.with_program(|program| listing::list(program, &())).into_iter().map(Function::of).collect()
    }

    pub(super) fn image(&self) -> &Image {
        self.program.borrow_owner()
    }

    pub(super) fn with_program<T>(&self, read: impl FnOnce(&Program) -> T) -> T {
        self.program.with_dependent(|_, program| read(program))
    }

    /// The one function that `query` names.
    pub(super) fn find(&self, query: &str) -> Result<analysis::Function, Error> {
        let found = self.with_program(|program| program.find(query)).map_err(|error| self.not_found(error))?;
        match found[..] {
            [only] => Ok(only),
            [] => Err(self.not_found(format_args!("`{query}` is in no function"))),
            _ => {
                let places: Vec<_> = found.iter().map(|it| Place::of(self.image(), it.address).to_string()).collect();
                Err(self
                    .not_found(format_args!("several functions are called `{query}`; give {}", places.join(" or "))))
            }
        }
    }

    pub(super) fn not_found(&self, cause: impl fmt::Display) -> Error {
        Error(error::Error::new(ErrorKind::NotFound, cause.to_string()).in_member(self.path(), self.member()))
    }
}

impl fmt::Debug for Binary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Binary").field("path", &self.path()).field("member", &self.member()).finish_non_exhaustive()
    }
}
