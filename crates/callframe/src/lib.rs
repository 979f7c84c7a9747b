//! Reads machine code and tells the truth about function calls.

mod error;

pub use error::{Error, ErrorKind};

// The modules below serve the `callframe` command. They are no part of the library's promise.
#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod analysis;
#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod debuginfo;
#[doc(hidden)]
pub mod depth;
#[doc(hidden)]
pub mod diff;
#[doc(hidden)]
pub mod frame;
#[doc(hidden)]
pub mod image;
#[doc(hidden)]
pub mod isa;
#[doc(hidden)]
pub mod listing;
#[doc(hidden)]
pub mod locate;
#[doc(hidden)]
pub mod parameters;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod register;
#[doc(hidden)]
pub mod target;
#[doc(hidden)]
pub mod trace;
#[doc(hidden)]
pub mod units;
#[doc(hidden)]
pub mod unwind;
#[doc(hidden)]
pub mod walk;
