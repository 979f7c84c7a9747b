//! The text output of `check`: diagnostics, then what was left out, then a summary.

use std::collections::BTreeMap;
use std::io::{self, Write};

use super::{Check, Denied, groups};
use callframe_core::check::{Finding, Rule, Severity};

use super::diagnostic::Diagnostic;
use super::results::{Found, Judged, Results};
use crate::config::Config;
use crate::output::{self, BOLD, ERROR, NOTE, WARNING};

/// Compilers ship thousands of true warnings of one kind, which would bury the errors.
const WARNINGS_OF_A_RULE: usize = 3;
const NAMES_OF_A_WARNING: usize = 12;
const REASONS_OF_A_FUNCTION: usize = 3;

pub fn print(results: &Results, config: &Config, options: &Check) -> anyhow::Result<()> {
    let mut warnings = BTreeMap::<Rule, usize>::new();
    let (mut diagnostics, mut hidden) = (Vec::new(), BTreeMap::<Rule, usize>::new());
    for group in groups::by_cause(&results.findings) {
        let Finding { rule, severity, .. } = *group[0].finding;
        let is_cut = severity == Severity::Warning && !options.all_warnings;
        if is_cut && *warnings.entry(rule).and_modify(|seen| *seen += 1).or_insert(1) > WARNINGS_OF_A_RULE {
            *hidden.entry(rule).or_default() += group.len();
        } else if severity == Severity::Warning && options.all_warnings {
            diagnostics.extend(group.iter().map(of_finding));
        } else {
            diagnostics.push(Diagnostic {
                others: others(&group, if is_cut { NAMES_OF_A_WARNING } else { usize::MAX }),
                ..of_finding(&group[0])
            });
        }
    }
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
    for (rule, count) in hidden {
        let more = counted(count, &format!("more {rule} warning"));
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
        others: String::new(),
    }
}

/// Names the functions of a group but the first, up to `most` of them, under the files that hold them.
fn others(group: &[Found], most: usize) -> String {
    const WIDTH: usize = 100;
    let rest = &group[1..];
    let mut lines =
        Vec::from_iter((!rest.is_empty()).then(|| format!("the same in {}:", counted(rest.len(), "more function"))));
    for of_a_file in rest[..most.min(rest.len())].chunk_by(|a, b| std::ptr::eq(a.subject.input, b.subject.input)) {
        let mut line = format!("  {}:", of_a_file[0].subject.input.name());
        for name in of_a_file.iter().map(|found| &found.subject.function.name) {
            if line.len() + name.len() > WIDTH {
                lines.push(std::mem::replace(&mut line, "   ".into()));
            }
            line += &format!(" `{name}`");
        }
        lines.push(line);
    }
    lines.extend(
        (rest.len() > most).then(|| format!("  and {} more; --all-warnings prints every one", rest.len() - most)),
    );
    lines.iter().map(|line| output::plain(line)).collect::<Vec<_>>().join("\n")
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
        others: String::new(),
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
