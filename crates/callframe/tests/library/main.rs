//! Tests of the library below the command.

mod api;
mod declarations;
mod lifter;
mod placement;
mod skim;
