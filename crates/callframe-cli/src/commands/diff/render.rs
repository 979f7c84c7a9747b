//! Changes as a table, for a terminal or for a pull request.

use std::io::{self, Write};

use callframe_core::diff::{Cause, FrameChange, Side};
use callframe_core::frame::SlotKind;

use super::{DiffSummary, Differences};
use crate::output::{self, BOLD, DIM, WARNING, plain};

const MOST_CAUSES: usize = 4;
/// Keeps fifty rows within what a forge takes in one comment.
const MOST_CELL_CHARACTERS: usize = 200;

pub fn text(differences: &Differences) -> io::Result<()> {
    let mut out = output::stdout();
    let rows: Vec<[String; 3]> = differences.functions.iter().map(figures).collect();
    let width = rows.iter().flatten().map(String::len).max().unwrap_or(0).max(6);
    if !rows.is_empty() {
        writeln!(out, "{BOLD}{:>width$}  {:>width$}  {:>width$}  function{BOLD:#}", "growth", "old", "new")?;
    }
    for (change, [growth, old, new]) in differences.functions.iter().zip(rows) {
        write!(out, "{growth:>width$}  {old:>width$}  {new:>width$}  {}", plain(&change.name))?;
        match remark(change) {
            Some(remark) => writeln!(out, "  {WARNING}[{remark}]{WARNING:#}")?,
            None => writeln!(out)?,
        }
        for cause in change.slots.iter().take(MOST_CAUSES) {
            let (indent, text) = (3 * width + 8, describe(cause, |name| plain(name).into()));
            writeln!(out, "{:indent$}{DIM}{text}{DIM:#}", "")?;
        }
    }
    writeln!(out, "{}", summary(differences))?;
    let mut causes = differences.functions.iter().flat_map(|change| &change.slots);
    if causes.clone().any(|cause| cause.kind == SlotKind::Unnamed) && causes.all(|cause| cause.name.is_none()) {
        writeln!(
            out,
            "{DIM}Debug information in both builds would name the variables: -g, or `debug = true` for Cargo.{DIM:#}"
        )?;
    }
    out.flush()
}

pub fn markdown(differences: &Differences) -> io::Result<()> {
    let mut out = output::stdout();
    writeln!(out, "**Stack frames:** {}", summary(differences))?;
    if !differences.functions.is_empty() {
        writeln!(out, "\n| growth | old | new | function | why |\n| ---: | ---: | ---: | --- | --- |")?;
    }
    for change in &differences.functions {
        let causes = change.slots.iter().take(MOST_CAUSES).map(|cause| describe(cause, code));
        let why: Vec<String> = remark(change).map(|remark| format!("**{remark}**")).into_iter().chain(causes).collect();
        writeln!(out, "| {} | {} | {} |", figures(change).join(" | "), code(&change.name), why.join("<br>"))?;
    }
    out.flush()
}

/// A code span that nothing in the name can end, and that stays in its cell.
fn code(name: &str) -> String {
    let name = plain(name);
    let more = if name.chars().count() > MOST_CELL_CHARACTERS { "..." } else { "" };
    let kept: String = name.chars().take(MOST_CELL_CHARACTERS).collect();
    format!("`{}{more}`", kept.replace('`', "'").replace('\\', "/").replace('|', "\\|"))
}

fn figures(change: &FrameChange) -> [String; 3] {
    let size = |side: &Option<Side>| match side {
        Some(side) => format!("{}{}", side.bytes(), if side.is_open() { "+" } else { "" }),
        None => "-".into(),
    };
    [format!("{:+}", change.growth), size(&change.old), size(&change.new)]
}

fn remark(change: &FrameChange) -> Option<&'static str> {
    let new = change.new.as_ref().filter(|_| change.loses_bound())?;
    Some(if new.dynamic { "now dynamic" } else { "now incomplete" })
}

fn describe(cause: &Cause, quote: fn(&str) -> String) -> String {
    let mut what = match (&cause.name, &cause.type_name) {
        (Some(name), Some(type_name)) => quote(&format!("{name}: {type_name}")),
        (Some(name), None) => quote(name),
        (None, _) => cause.kind.in_words().1.into(),
    };
    what.extend(cause.inlined_from.as_ref().map(|callee| format!(", inlined from {}", quote(callee))));
    match (cause.old_size.map(|size| size.0), cause.new_size.map(|size| size.0)) {
        (Some(0), Some(new)) => format!("+{new} {what} (new)"),
        (Some(old), Some(0)) => format!("-{old} {what} (gone)"),
        (Some(old), Some(new)) => format!("{:+} {what} ({old} to {new})", i128::from(new) - i128::from(old)),
        (Some(old), None) => format!("had {old} {what}"),
        (None, new) => format!("has {} {what}", new.unwrap_or_default()),
    }
}

fn summary(Differences { functions, summary }: &Differences) -> String {
    let DiffSummary { grown, shrunk, added, removed, unnamed, .. } = summary;
    let total = grown + shrunk + added + removed;
    let mut text = match total {
        0 => "no frame changed".into(),
        _ => format!("{grown} grew, {shrunk} shrank, {added} added, {removed} removed"),
    };
    if functions.len() < total {
        text += &format!("; the first {} are shown, and --top shows more", functions.len());
    }
    if *unnamed > 0 {
        text += &format!("; {unnamed} with no symbol could not be compared");
    }
    text
}
