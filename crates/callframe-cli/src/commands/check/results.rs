//! What a check found in all its files, between judging and printing. Nothing here reads debug information.

use callframe::check::{Finding, Judgement, Severity, Verdict};

use crate::input::Input;

/// A judged function, and the file that holds it.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub input: &'a Input,
    pub function: &'a Judgement,
}

/// A finding, and where it was made.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub subject: Subject<'a>,
    pub finding: &'a Finding,
}

pub struct Results<'a> {
    /// Those that are printed and decide the exit status, in the order of the files. Removing one changes no verdict.
    pub findings: Vec<Found<'a>>,
    pub undecided: Vec<Subject<'a>>,
    pub verified: usize,
    pub violated: usize,
}

impl<'a> Results<'a> {
    pub fn gather(inputs: &'a [Input], judgements: &'a [Vec<Judgement>]) -> Self {
        let mut results = Self { findings: Vec::new(), undecided: Vec::new(), verified: 0, violated: 0 };
        for (input, functions) in inputs.iter().zip(judgements) {
            for function in functions {
                let subject = Subject { input, function };
                results.findings.extend(function.findings.iter().map(|finding| Found { subject, finding }));
                match function.verdict() {
                    Verdict::Verified => results.verified += 1,
                    Verdict::Violated => results.violated += 1,
                    Verdict::Undecided => results.undecided.push(subject),
                }
            }
        }
        results
    }

    pub fn functions(&self) -> usize {
        self.verified + self.violated + self.undecided.len()
    }

    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|found| found.finding.severity == severity).count()
    }
}
