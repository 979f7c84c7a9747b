//! The JSON output of `check`.

use callframe_core::base::Address;
use callframe_core::check::{Rule, Severity};
use rayon::prelude::*;
use schemars::JsonSchema;
use serde::Serialize;

use super::results::{Found, Judged, Results};
use crate::input::Input;

/// The output of `check`.
#[derive(Serialize, JsonSchema)]
pub struct CheckReport<'a> {
    pub findings: Vec<JsonFinding<'a>>,
    /// The functions that have no error, but could not be proved right.
    pub undecided: Vec<Undecided<'a>>,
    pub summary: Summary,
}

/// One fault. Its place is the instruction at which it shows.
#[derive(Serialize, JsonSchema)]
pub struct JsonFinding<'a> {
    pub rule: Rule,
    pub severity: Severity,
    #[serde(flatten)]
    pub function: JsonFunction<'a>,
    #[serde(flatten)]
    pub place: JsonPlace<'a>,
    pub source: Option<JsonSource>,
    pub message: &'a str,
    /// The instructions that lead to the fault, in the order in which they run.
    pub labels: Vec<JsonLabel<'a>>,
    /// What the convention requires.
    pub requirement: &'a str,
    /// The remedy.
    pub help: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub struct JsonFunction<'a> {
    pub file: String,
    /// The member of an archive, or the slice of a universal file.
    pub member: Option<&'a str>,
    /// Demangled.
    pub function: &'a str,
}

#[derive(Serialize, JsonSchema)]
pub struct JsonPlace<'a> {
    pub address: Address,
    /// The section that the address is counted from, in a relocatable file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section: Option<&'a str>,
}

/// A line of source, from debug information.
#[derive(Serialize, JsonSchema)]
pub struct JsonSource {
    /// The path on the machine that built the code.
    pub file: String,
    pub line: u32,
}

/// What one instruction has to do with a fault.
#[derive(Serialize, JsonSchema)]
pub struct JsonLabel<'a> {
    #[serde(flatten)]
    pub place: JsonPlace<'a>,
    pub source: Option<JsonSource>,
    pub text: &'a str,
}

/// A function that could not be decided. Its place is its entry.
#[derive(Serialize, JsonSchema)]
pub struct Undecided<'a> {
    #[serde(flatten)]
    pub function: JsonFunction<'a>,
    #[serde(flatten)]
    pub place: JsonPlace<'a>,
    pub reasons: Vec<Reason<'a>>,
}

/// Where and why the proof stopped.
#[derive(Serialize, JsonSchema)]
pub struct Reason<'a> {
    #[serde(flatten)]
    pub place: JsonPlace<'a>,
    pub reason: String,
}

/// Each function is verified, violated or undecided.
#[derive(Serialize, JsonSchema)]
pub struct Summary {
    pub functions: usize,
    pub verified: usize,
    pub violated: usize,
    pub undecided: usize,
    pub errors: usize,
    pub warnings: usize,
    /// The findings and undecided functions that `callframe.toml` allows. The findings are not listed or counted above.
    pub allowed: usize,
    /// The same, for those in the baseline.
    pub in_baseline: usize,
}

impl<'a> CheckReport<'a> {
    pub fn of(results: &Results<'a>) -> Self {
        Self {
            findings: results.findings.par_iter().map(|&found| JsonFinding::of(found)).collect(),
            undecided: results.undecided.iter().map(|&subject| Undecided::of(subject)).collect(),
            summary: Summary {
                functions: results.functions(),
                verified: results.verified,
                violated: results.violated,
                undecided: results.undecided.len(),
                errors: results.count(Severity::Error),
                warnings: results.count(Severity::Warning),
                allowed: results.allowed,
                in_baseline: results.known,
            },
        }
    }
}

impl<'a> JsonFinding<'a> {
    fn of(Found { subject, finding }: Found<'a>) -> Self {
        let input = subject.input;
        let labels = finding.labels.iter().map(|label| JsonLabel {
            place: JsonPlace::of(input, label.address),
            source: JsonSource::of(input, label.address),
            text: &label.text,
        });
        Self {
            rule: finding.rule,
            severity: finding.severity,
            function: JsonFunction::of(subject),
            place: JsonPlace::of(input, finding.address),
            source: JsonSource::of(input, finding.address),
            message: &finding.message,
            labels: labels.collect(),
            requirement: &finding.requirement,
            help: &finding.help,
        }
    }
}

impl<'a> Undecided<'a> {
    fn of(subject: Judged<'a>) -> Self {
        let Judged { input, function } = subject;
        let reasons = function
            .doubts
            .iter()
            .map(|doubt| Reason { place: JsonPlace::of(input, doubt.address), reason: doubt.reason.to_string() });
        Self {
            function: JsonFunction::of(subject),
            place: JsonPlace::of(input, function.address),
            reasons: reasons.collect(),
        }
    }
}

impl<'a> JsonFunction<'a> {
    fn of(Judged { input, function }: Judged<'a>) -> Self {
        Self { file: input.path.display().to_string(), member: input.image.member(), function: &function.name }
    }
}

impl<'a> JsonPlace<'a> {
    fn of(input: &'a Input, address: Address) -> Self {
        let place = input.image.place(address);
        Self { address: place.address, section: place.section }
    }
}

impl JsonSource {
    fn of(input: &Input, address: Address) -> Option<Self> {
        input.debug.line_at(address).map(|line| Self { file: line.file.to_string(), line: line.line })
    }
}
