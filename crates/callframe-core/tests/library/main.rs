//! Tests of the library below the command.

mod declarations;
mod lifter;
mod placement;
mod skim;
