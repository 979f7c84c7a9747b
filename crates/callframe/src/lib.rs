//! Reads machine code and tells the truth about function calls.

// The modules below serve the `callframe` command. They are no part of the library's promise.
#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod isa;
#[doc(hidden)]
pub mod process;
#[doc(hidden)]
pub mod register;
#[doc(hidden)]
pub mod target;
#[doc(hidden)]
pub mod units;
