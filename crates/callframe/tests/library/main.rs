//! Tests of the library below the command.

mod lifter;
mod placement;
