//! The parts of a job that could not be done, while the rest went on.

use std::fmt::Display;

use schemars::JsonSchema;
use serde::Serialize;

use crate::commands::Outcome;
use crate::output;

#[derive(Default, Serialize, JsonSchema)]
#[serde(transparent)]
pub struct Failures(Vec<Failure>);

/// A file that could not be read, or something that was asked for in it and could not be given.
#[derive(Serialize, JsonSchema)]
struct Failure {
    /// The file or folder.
    path: String,
    /// The same text as on standard error.
    message: String,
}

impl Failures {
    /// Prints the error, and keeps it for the JSON document.
    pub fn report(&mut self, path: impl Display, error: &anyhow::Error) {
        output::report_error(error);
        self.0.push(Failure { path: path.to_string(), message: format!("{error:#}") });
    }

    pub fn any(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn outcome(&self) -> Outcome {
        if self.any() { Outcome::Failed } else { Outcome::Done }
    }
}
