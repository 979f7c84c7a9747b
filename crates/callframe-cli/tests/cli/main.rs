//! Tests of the `callframe` command, as one binary so that it is linked once.

mod abi;
mod image;
mod support;
mod trace;
mod transcripts;
mod usage;
