//! The public API, which is a promise.
//!
//! Its types are its own, and are filled from the inner ones by private functions. So no inner type, no dependency's
//! type and no dependency's trait shows, and all of those stay free to change.

mod binary;
mod check;
mod error;
mod frame;
mod walk;

pub use binary::{Arch, Binary, Doubt, Function, Place};
pub use check::{Finding, Judgement, Label, Severity, Verdict, check_link};
pub use error::Error;
pub use frame::{Frame, Slot, SlotBase, SlotKind};
pub use walk::{FoundBy, LoadedFile, Registers, Stack, StackFrame, Walker};

pub use crate::error::ErrorKind;
