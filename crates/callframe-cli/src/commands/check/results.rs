//! What a check found in all its files, between judging and printing. Nothing here reads debug information.

use callframe_core::check::{Finding, Judgement, Severity, Verdict};

use crate::input::Input;
use crate::rules::UNDECIDED;

/// A judged function, and the file that holds it.
#[derive(Clone, Copy)]
pub struct Judged<'a> {
    pub input: &'a Input,
    pub function: &'a Judgement,
}

/// A finding, and where it was made.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub subject: Judged<'a>,
    pub finding: &'a Finding,
}

#[derive(Default)]
pub struct Results<'a> {
    /// Those that are printed and decide the exit status, in the order of the files. Removing one changes no verdict.
    pub findings: Vec<Found<'a>>,
    pub undecided: Vec<Judged<'a>>,
    /// The undecided functions that no allow entry or baseline covers, on which `--deny undecided` fails.
    pub unexcused: Vec<Judged<'a>>,
    /// How many findings and undecided functions the allow entries set aside.
    pub allowed: usize,
    /// The same, for the baseline.
    pub known: usize,
    pub verified: usize,
    pub violated: usize,
}

impl<'a> Results<'a> {
    pub fn gather(inputs: &'a [Input], judgements: &'a [Vec<Judgement>]) -> Self {
        let mut results = Self::default();
        for (input, functions) in inputs.iter().zip(judgements) {
            for function in functions {
                let subject = Judged { input, function };
                results.findings.extend(function.findings.iter().map(|finding| Found { subject, finding }));
                match function.verdict() {
                    Verdict::Verified => results.verified += 1,
                    Verdict::Violated => results.violated += 1,
                    Verdict::Undecided => results.undecided.push(subject),
                }
            }
        }
        results.unexcused.clone_from(&results.undecided);
        results
    }

    /// Removes the findings and undecided functions that `covers` accepts, given their rule's name. Counts them.
    pub fn set_aside(&mut self, mut covers: impl FnMut(&str, Judged, Option<&Finding>) -> bool) -> usize {
        let before = self.findings.len() + self.unexcused.len();
        self.findings.retain(|found| !covers(found.finding.rule.name(), found.subject, Some(found.finding)));
        self.unexcused.retain(|&subject| !covers(UNDECIDED, subject, None));
        before - self.findings.len() - self.unexcused.len()
    }

    pub fn functions(&self) -> usize {
        self.verified + self.violated + self.undecided.len()
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|found| found.finding.severity == severity).count()
    }
}
