//! What every other module builds on. It knows no instruction, file format or system.

pub(crate) mod address_index;
pub mod bytes;
pub mod error;
pub(crate) mod memo;
pub mod register;
pub mod suggest;
pub mod target;
pub mod units;
