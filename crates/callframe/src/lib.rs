//! Reads machine code and tells the truth about function calls.
//!
//! | to | use |
//! | --- | --- |
//! | open an ELF, PE/COFF or Mach-O file, or an archive | [`Binary::open`], [`Binary::open_all`] |
//! | rank its functions by frame size | [`Binary::functions`] |
//! | learn what each byte of a frame is for | [`Binary::frame`] |
//! | prove that functions keep their calling convention | [`Binary::check`], [`Binary::check_function`], [`check_link`] |
//! | walk a stack from registers and memory | [`Walker`] |
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let folder = tempfile::tempdir()?;
//! # std::env::set_current_dir(&folder)?;
//! # std::fs::write("sum.c", "int sum(int a, int b) { int total = a + b; return total; }")?;
//! # assert!(std::process::Command::new("cc").args(["-g", "-c", "sum.c"]).status()?.success());
//! use callframe::{Binary, Verdict};
//!
//! let binary = Binary::open("sum.o")?;
//! let frame = binary.frame("sum")?;
//! let total = frame.slots.iter().find(|slot| slot.name.as_deref() == Some("total")).unwrap();
//! assert_eq!((total.size, total.type_name.as_deref()), (4, Some("int")));
//!
//! assert_eq!(binary.check_function("sum")?.verdict, Verdict::Verified);
//! # Ok(())
//! # }
//! ```
//!
//! The *CFA* is the stack pointer just before the call that entered a function. Frame offsets are counted from it, so
//! a frame's own bytes are negative.

mod address_index;
#[warn(missing_docs)]
mod api;

pub use api::{
    Arch, Binary, Doubt, Error, ErrorKind, Finding, FoundBy, Frame, Function, Judgement, Label, LoadedFile, Place,
    Registers, Severity, Slot, SlotBase, SlotKind, Stack, StackFrame, Verdict, Walker, check_link,
};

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
pub mod error;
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
pub mod suggest;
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
