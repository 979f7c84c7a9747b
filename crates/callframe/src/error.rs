//! The error that callers see.

use std::fmt;
use std::path::Path;

use callframe_core::base::error as inner;

/// Why a job could not be done. It prints as `file: cause; remedy`, in words that may change.
#[derive(Clone, Debug)]
pub struct Error(pub(super) inner::Error);

/// The broad class of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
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
    pub(super) fn new(kind: inner::ErrorKind, file: &Path, cause: impl fmt::Display) -> Self {
        Self(inner::Error::new(kind, cause.to_string()).in_file(file))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        match self.0.kind() {
            inner::ErrorKind::Io => ErrorKind::Io,
            inner::ErrorKind::Unsupported => ErrorKind::Unsupported,
            inner::ErrorKind::Malformed => ErrorKind::Malformed,
            inner::ErrorKind::Limit => ErrorKind::Limit,
            inner::ErrorKind::NotFound => ErrorKind::NotFound,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
