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

// The types here are filled from the core's by private functions. So no inner type, no dependency's type and no
// dependency's trait shows, and all of those stay free to change.
#![warn(missing_docs)]

/// Turns a value of an `inner` enum into the public enum of the same name.
macro_rules! mirror {
    ($value:expr, $kind:ident: $($variant:ident)*) => { match $value { $(inner::$kind::$variant => $kind::$variant,)* } };
}

mod binary;
mod check;
mod error;
mod frame;
mod target;
mod walk;

pub use binary::{Binary, Doubt, Function, Place};
pub use check::{Finding, Judgement, Label, Severity, Verdict, check_link};
pub use error::{Error, ErrorKind};
pub use frame::{Frame, Slot, SlotBase, SlotKind};
pub use target::Arch;
pub use walk::{FoundBy, LoadedFile, Registers, Stack, StackFrame, Walker};
