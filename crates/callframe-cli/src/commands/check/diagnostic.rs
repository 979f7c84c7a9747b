//! One diagnostic as text: a headline, the labelled instructions, and notes.

use std::io::{self, Write};
use std::ops::Range;

use anstyle::{AnsiColor, Style};
use callframe_core::analysis::Program;
use callframe_core::base::{Address, RegisterSet};
use unicode_width::UnicodeWidthStr;

use super::results::Judged;
use crate::output::{BOLD, DIM, plain};

const MARGIN: Style = AnsiColor::BrightBlue.on_default().bold();
/// Source lines stand in one column, unless an instruction is wider than this.
const WIDEST_COLUMN: usize = 48;

pub struct Diagnostic<'a> {
    pub subject: Judged<'a>,
    /// `error[clobbered-register]`.
    pub heading: String,
    pub style: Style,
    pub message: String,
    /// The instruction that the diagnostic is about.
    pub address: Address,
    pub labels: Vec<(Address, String)>,
    /// An operand that is one of these is underlined alone.
    pub registers: RegisterSet,
    pub requirement: &'a str,
    pub help: &'a str,
    /// Lines that name the other functions with the same fault, ready to print.
    pub others: String,
}

/// A labelled instruction.
struct Line {
    address: Address,
    shown: String,
    instruction: String,
    source: Option<String>,
    texts: Vec<String>,
}

impl Diagnostic<'_> {
    pub fn write(&self, out: &mut impl Write, program: &Program) -> io::Result<()> {
        let (Self { heading, style, .. }, input) = (self, self.subject.input);
        let lines = self.lines(program);
        let is_named = |word: &str| self.registers.iter().any(|register| program.isa().register_name(register) == word);
        let gutter = lines.iter().map(|line| line.shown.len()).max().unwrap_or(0).max(3);
        let column = lines.iter().map(|line| line.instruction.width()).max().unwrap_or(0).min(WIDEST_COLUMN);
        let margin = |text: &str, mark: char| format!("{MARGIN}{text:>gutter$} {mark}{MARGIN:#}");
        let source = input.debug.line_at(self.address).map(|line| format!(" ({line})")).unwrap_or_default();
        let place = format!("{}: {}{source}", input.name(), self.place(program));

        writeln!(out, "{style}{heading}{style:#}{BOLD}: {}{BOLD:#}", plain(&self.message))?;
        writeln!(out, "{MARGIN}{:>1$}{MARGIN:#} {2}", "-->", gutter + 1, plain(&place))?;
        writeln!(out, "{}", margin("", '|'))?;
        for line in &lines {
            write!(out, "{} {}", margin(&line.shown, '|'), line.instruction)?;
            if let Some(source) = &line.source {
                write!(out, "{:1$}   {DIM}{source}{DIM:#}", "", column.saturating_sub(line.instruction.width()))?;
            }
            writeln!(out)?;
            let whole = 0..line.instruction.len();
            let (span, mark, style) = match line.address == self.address {
                true => (whole, "^", *style),
                false => (named_operand(&line.instruction, is_named).unwrap_or(whole), "-", MARGIN),
            };
            let indent = " ".repeat(line.instruction[..span.start].width());
            let width = line.instruction[span].width();
            for (nth, text) in line.texts.iter().enumerate() {
                let underline = if nth == 0 { mark } else { " " }.repeat(width);
                writeln!(
                    out,
                    "{} {indent}{style}{}{style:#}",
                    margin("", '|'),
                    format!("{underline} {text}").trim_end()
                )?;
            }
        }
        if !self.requirement.is_empty() {
            writeln!(out, "{} {}", margin("", '='), plain(self.requirement))?;
        }
        if !self.help.is_empty() {
            writeln!(out, "{} {BOLD}help{BOLD:#}: {}", margin("", '='), plain(self.help))?;
        }
        for (nth, line) in self.others.lines().enumerate() {
            writeln!(out, "{} {line}", margin("", if nth == 0 { '=' } else { ' ' }))?;
        }
        writeln!(out)
    }

    fn lines(&self, program: &Program) -> Vec<Line> {
        let mut lines: Vec<Line> = Vec::new();
        for &(address, ref text) in &self.labels {
            let text = plain(text).into_owned();
            match lines.last_mut() {
                Some(last) if last.address == address => last.texts.push(text),
                _ => lines.push(Line {
                    address,
                    shown: program.image().place(address).address.to_string(),
                    instruction: program.disassemble(address).map_or("(no instruction)".into(), |it| plain(&it).into()),
                    source: self.subject.input.debug.line_at(address).map(|line| plain(&line.to_string()).into()),
                    texts: vec![text],
                }),
            }
        }
        lines
    }

    /// `blend+0x41`, or `blend+0x41 at 0x1171` if the gutter's addresses do not count from the function's start.
    ///
    /// In a cold part or a shared tail, the offset counts from the start of that.
    fn place(&self, program: &Program) -> String {
        let place = program.image().place(self.address);
        let Some(holder) = program.functions().containing(self.address) else {
            return format!(
                "{}{}",
                place.section.map(|section| format!("{section}+")).unwrap_or_default(),
                place.address
            );
        };
        let (mut text, offset) = (program.name_at(holder.address).into_owned(), self.address - holder.address);
        if offset != 0 {
            text += &format!("+{offset:#x}");
        }
        if offset != place.address.0 {
            text += &format!(" at {}", place.address);
        }
        text
    }
}

/// The first operand that is a register which the message speaks of.
fn named_operand(instruction: &str, is_named: impl Fn(&str) -> bool) -> Option<Range<usize>> {
    let mut start = instruction.find(' ')? + 1;
    for operand in instruction[start..].split(", ") {
        if is_named(operand) {
            return Some(start..start + operand.len());
        }
        start += operand.len() + ", ".len();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::named_operand;

    #[test]
    fn underlines_the_register_that_the_message_names() {
        let message = |word: &str| word == "r12";
        assert_eq!(named_operand("mov r12, rdx", message), Some(4..7));
        assert_eq!(named_operand("xchg rax, r12", message), Some(10..13));
        assert_eq!(named_operand("sub r1, 8", message), None);
        assert_eq!(named_operand("call blend", message), None);
        assert_eq!(named_operand("ret", message), None);
    }
}
