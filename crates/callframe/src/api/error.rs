//! The error that callers see.

use std::fmt;
use std::path::Path;

use super::ErrorKind;
use crate::error as inner;

/// Why a job could not be done. It prints as `file: cause; remedy`, in words that may change.
#[derive(Clone, Debug)]
pub struct Error(pub(super) inner::Error);

impl Error {
    pub(super) fn new(kind: ErrorKind, file: &Path, cause: impl fmt::Display) -> Self {
        Self(inner::Error::new(kind, cause.to_string()).in_file(file))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}
