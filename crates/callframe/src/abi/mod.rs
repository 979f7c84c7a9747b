//! Calling conventions as data. This module knows nothing of files or instructions.

pub mod convention;

pub use convention::Convention;
