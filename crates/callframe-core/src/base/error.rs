//! The one error type inside the library. The public API wraps it, to keep its conversions private.

use std::fmt;
use std::path::Path;

/// Why a job could not be done. It prints as `file: cause; remedy`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    file: Option<String>,
    cause: String,
    remedy: Option<String>,
}

/// The broad class of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorKind {
    /// The system could not read, write or run something.
    Io,
    /// The input is sound, but of a kind that callframe does not read.
    Unsupported,
    /// The input breaks the rules of its own format.
    Malformed,
    /// The input is past a stated limit.
    Limit,
    /// What was asked for is not there, or could mean several things.
    NotFound,
}

impl Error {
    /// An error that does not name its file yet.
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self { kind, file: None, cause: cause.into(), remedy: None }
    }

    pub(crate) fn malformed(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Malformed, format!("damaged or truncated ({cause})"))
    }

    pub(crate) fn unsupported(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Unsupported, cause)
    }

    /// Names the file at fault, unless one is named already.
    pub fn in_file(self, path: &Path) -> Self {
        self.in_member(path, None)
    }

    /// Names the file at fault and its member, unless a file is named already.
    pub fn in_member(mut self, path: &Path, member: Option<&str>) -> Self {
        self.file.get_or_insert_with(|| match member {
            Some(member) => format!("{}({member})", path.display()),
            None => path.display().to_string(),
        });
        self
    }

    pub fn with_remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedy = Some(remedy.into());
        self
    }

    /// What went wrong, without the file or the remedy.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub fn kind(&self) -> ErrorKind {
        self.kind
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(file) = &self.file {
            write!(f, "{file}: ")?;
        }
        f.write_str(&self.cause)?;
        self.remedy.as_ref().map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for Error {}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::new(ErrorKind::Io, error.to_string())
    }
}

impl From<object::Error> for Error {
    fn from(error: object::Error) -> Self {
        Self::malformed(error)
    }
}

impl From<gimli::Error> for Error {
    fn from(error: gimli::Error) -> Self {
        Self::malformed(format_args!("DWARF: {error}"))
    }
}
