//! A recording in the terminal: a line for each step, and the stack at each stage of a call.

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;

use callframe_core::debuginfo::SourceLine;
use callframe_core::trace::{Phase, RecordedStep, Recording};

use super::drawing::Drawing;
use super::{closing, sources};
use crate::drawing::{DrawingArgs, fitted};
use crate::output::{self, BOLD, DIM, ERROR, NOTE, plain};

/// How many flagged steps a summary lists.
const FLAGS_LISTED: usize = 10;
const LONGEST_QUOTE: usize = 90;

/// With `every_change`, the stack is drawn after each step that changes it.
pub fn print(recording: &Recording, every_change: bool, args: DrawingArgs) -> io::Result<()> {
    let mut out = output::stdout();
    let mut drawing = Drawing::new(recording, args);
    let mut lines = SourceLines::default();
    let mut heading = None;
    for (index, step) in recording.steps.iter().enumerate() {
        let (before, position) = (recording.moment(index), index + 1);
        let code = &recording.code[&before.pc];
        if heading.replace((before.frame, &code.line)) != Some((before.frame, &code.line)) {
            write!(out, "{BOLD}{}{BOLD:#}", plain(&code.function))?;
            if let Some(line) = &code.line {
                write!(out, "  {DIM}{}{DIM:#}{}", plain(&line.to_string()), lines.quote(line))?;
            }
            writeln!(out)?;
        }
        let instruction = plain(&code.text);
        writeln!(out, "{DIM}{position:>5}{DIM:#}  {NOTE}{instruction:<30}{NOTE:#}  {}", plain(&step.sentence))?;
        for flag in &step.flags {
            writeln!(out, "       {ERROR}flagged{ERROR:#}: {}", plain(&flag.message))?;
        }
        let has_changed = drawing.advance(position) || step.after.frame_pointer != before.frame_pointer;
        let has_moved = step.after.sp != before.sp;
        if every_change && (has_changed || has_moved) || ends_a_stage(step, &recording.steps[position..]) {
            drawing.write(&mut out)?;
        }
    }
    write_closing(&mut out, recording)
}

/// The flagged steps and the ending, for when the rest has gone to a page.
pub fn print_summary(recording: &Recording) -> io::Result<()> {
    let mut out = output::stdout();
    let flags =
        (1..).zip(&recording.steps).flat_map(|(position, step)| step.flags.iter().map(move |it| (position, it)));
    for (position, flag) in flags.take(FLAGS_LISTED) {
        writeln!(out, "{ERROR}step {position}{ERROR:#}: {}", plain(&flag.message))?;
    }
    if let Some(step) = recording.steps.last().filter(|step| step.phase == Phase::End) {
        writeln!(out, "{BOLD}step {}{BOLD:#}: {}", recording.steps.len(), plain(&step.sentence))?;
    }
    write_closing(&mut out, recording)
}

fn write_closing(out: &mut impl Write, recording: &Recording) -> io::Result<()> {
    let count = recording.steps.len();
    let flagged = match recording.steps.iter().filter(|step| !step.flags.is_empty()).count() {
        0 => String::new(),
        flagged => format!(", {flagged} flagged"),
    };
    writeln!(out, "{count} step{}{flagged}. {}", if count == 1 { "" } else { "s" }, plain(&closing(recording)))?;
    out.flush()
}

/// Whether a call, a prologue, an epilogue or a return is complete after this step, or something has gone wrong.
fn ends_a_stage(step: &RecordedStep, later: &[RecordedStep]) -> bool {
    let next = || later.iter().find(|step| step.phase != Phase::Body);
    match step.phase {
        _ if !step.flags.is_empty() => true,
        Phase::Call | Phase::UnrecordedCall | Phase::Return | Phase::End => true,
        Phase::Prologue | Phase::Epilogue => next().is_none_or(|next| next.phase != step.phase),
        Phase::Body => later.is_empty(),
    }
}

#[derive(Default)]
struct SourceLines(HashMap<Arc<str>, Vec<String>>);

impl SourceLines {
    /// The text of the line after two spaces, or nothing if the file is not here.
    fn quote(&mut self, line: &SourceLine) -> String {
        let read = || sources::read(&line.file).unwrap_or_default().lines().map(str::to_owned).collect();
        let text = self.0.entry(line.file.clone()).or_insert_with(read).get((line.line as usize).wrapping_sub(1));
        text.map(|text| format!("  {}", fitted(&text.trim().replace('\t', " "), LONGEST_QUOTE))).unwrap_or_default()
    }
}
