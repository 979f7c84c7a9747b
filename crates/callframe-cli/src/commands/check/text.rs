//! The text output of `check`: diagnostics, then what was left out, then a summary.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Check, Denied};
use callframe_core::check::{Rule, Severity};

use super::diagnostic::Diagnostic;
use super::results::{Found, Judged, Results};
use crate::config::Config;
use crate::output::{self, BOLD, ERROR, NOTE, WARNING};

/// Compilers ship thousands of true warnings of one kind, which would bury the errors.
const WARNINGS_OF_A_RULE: usize = 3;
const REASONS_OF_A_FUNCTION: usize = 3;

pub fn print(results: &Results, config: &Config, options: &Check) -> anyhow::Result<()> {
    let mut warnings = BTreeMap::<Rule, usize>::new();
    let is_shown = |found: &&Found| {
        options.all_warnings || found.finding.severity == Severity::Error || {
            let seen = warnings.entry(found.finding.rule).or_default();
            *seen += 1;
            *seen <= WARNINGS_OF_A_RULE
        }
    };
    let mut diagnostics: Vec<Diagnostic> = results.findings.iter().filter(is_shown).map(of_finding).collect();
    let is_denied = options.deny.contains(&Denied::Undecided);
    let lists_undecided = options.undecided || is_denied;
    if lists_undecided {
        diagnostics.extend(results.unexcused.iter().map(|&subject| of_undecided(subject, is_denied)));
    }

    let mut out = output::stdout();
    for of_a_file in diagnostics.chunk_by(|a, b| std::ptr::eq(a.subject.input, b.subject.input)) {
        let program = of_a_file[0].subject.input.program(config);
        of_a_file.iter().try_for_each(|diagnostic| diagnostic.write(&mut out, &program))?;
    }
    let mut note = |text: String| writeln!(out, "{NOTE}note{NOTE:#}: {text}");
    for (rule, seen) in warnings.into_iter().filter(|&(_, seen)| seen > WARNINGS_OF_A_RULE) {
        let more = counted(seen - WARNINGS_OF_A_RULE, &format!("more {rule} warning"));
        note(format!("{more}; --all-warnings prints every one"))?;
    }
    if !lists_undecided && !results.unexcused.is_empty() {
        note("--undecided lists the functions that could not be decided, with the reasons".into())?;
    }
    if let Some(gravest) = results.findings.iter().rev().max_by_key(|found| found.finding.severity) {
        note(format!("`callframe explain {}` explains that rule, with examples", gravest.finding.rule))?;
    }
    write_summary(&mut out, results, options)?;
    Ok(out.flush()?)
}

fn of_finding<'a>(&Found { subject, finding }: &Found<'a>) -> Diagnostic<'a> {
    let (level, style) = if finding.severity == Severity::Error { ("error", ERROR) } else { ("warning", WARNING) };
    Diagnostic {
        subject,
        heading: format!("{level}[{}]", finding.rule),
        style,
        message: finding.message.clone(),
        address: finding.address,
        labels: finding.labels.iter().map(|label| (label.address, label.text.clone())).collect(),
        registers: finding.registers,
        requirement: &finding.requirement,
        help: &finding.help,
    }
}

fn of_undecided(subject: Judged<'_>, denied: bool) -> Diagnostic<'_> {
    let (function, (level, style)) = (subject.function, if denied { ("error", ERROR) } else { ("note", NOTE) });
    let places = match function.doubts.len() {
        count if count > REASONS_OF_A_FUNCTION => format!(", at {count} places"),
        _ => String::new(),
    };
    let doubts = function.doubts.iter().take(REASONS_OF_A_FUNCTION);
    Diagnostic {
        subject,
        heading: format!("{level}[undecided]"),
        style,
        message: format!("`{}` could not be decided{places}", function.name),
        address: function.doubts.first().map_or(function.address, |doubt| doubt.address),
        labels: doubts.map(|doubt| (doubt.address, doubt.reason.to_string())).collect(),
        registers: Default::default(),
        requirement: "",
        help: "",
    }
}

/// `checked 12 functions: 10 verified, 1 violated, 1 undecided; 1 error, 2 warnings`
fn write_summary(out: &mut impl Write, results: &Results, options: &Check) -> io::Result<()> {
    let Results { verified, violated, undecided, .. } = results;
    write!(out, "{BOLD}checked {}{BOLD:#}: ", counted(results.functions(), "function"))?;
    write!(out, "{verified} verified, {violated} violated, {} undecided", undecided.len())?;
    let (errors, warnings) = (results.count(Severity::Error), results.count(Severity::Warning));
    if errors > 0 {
        write!(out, "; {ERROR}{}{ERROR:#}", counted(errors, "error"))?;
    }
    if warnings > 0 {
        let (separator, denied) = (
            if errors > 0 { ',' } else { ';' },
            if options.deny.contains(&Denied::Warnings) { " (denied)" } else { "" },
        );
        write!(out, "{separator} {WARNING}{}{WARNING:#}{denied}", counted(warnings, "warning"))?;
    }
    for (count, place) in [(results.allowed, "allowed"), (results.known, "in the baseline")] {
        if count > 0 {
            write!(out, "; {count} {place}")?;
        }
    }
    writeln!(out)
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
