//! What a check finds. Addresses are the image's own: `Image::place` gives those that a disassembler shows.

use super::rule::{Rule, Severity};
use crate::base::units::Address;

/// One fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    /// The instruction at which the fault shows. It has a label.
    pub address: Address,
    /// One sentence that names the function and holds no address, so that it is the same after a rebuild.
    pub message: String,
    /// The instructions that tell the story, in the order in which they run.
    pub labels: Vec<Label>,
    /// What the convention requires.
    pub requirement: String,
    /// The remedy.
    pub help: String,
}

/// What one instruction of the function has to do with a fault.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub address: Address,
    pub text: String,
}

/// Why a function could not be decided.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub address: Address,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Every path was followed, and none has an error.
    Verified,
    Violated,
    Undecided,
}

/// All that was found in one function.
#[derive(Clone, Debug)]
pub struct Judgement {
    pub address: Address,
    /// Demangled.
    pub name: String,
    pub findings: Vec<Finding>,
    pub doubts: Vec<Doubt>,
}

impl Judgement {
    pub fn verdict(&self) -> Verdict {
        if self.findings.iter().any(|finding| finding.severity == Severity::Error) {
            Verdict::Violated
        } else if self.doubts.is_empty() {
            Verdict::Verified
        } else {
            Verdict::Undecided
        }
    }
}
