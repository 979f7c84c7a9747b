//! What every other module builds on. It knows no instruction, file format or system.

mod address_index;
pub mod bytes;
pub(crate) mod components;
pub mod error;
mod memo;
pub mod register;
pub mod suggest;
pub mod target;
pub mod units;

pub(crate) use {address_index::AddressIndex, memo::Memo};
pub use {error::*, register::*, target::*, units::*};
