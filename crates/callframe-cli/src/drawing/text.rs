//! A picture as a box of text.

use std::io::{self, Write};

use anstyle::{AnsiColor, Style};
use callframe_core::frame::SlotKind;
use unicode_width::UnicodeWidthStr;

use super::{DrawingArgs, Emphasis, Picture, PictureRow};
use crate::output::{BOLD, DIM};

const NARROWEST_BOX: usize = 28;
const NARROWEST_LABEL: usize = 7;

pub struct Glyphs {
    pub top: [&'static str; 2],
    pub divider: [&'static str; 2],
    pub bottom: [&'static str; 2],
    pub across: &'static str,
    pub side: &'static str,
    pub arrow: &'static str,
    pub changed: &'static str,
    /// The first, middle and last row of those that share bytes.
    pub bracket: [&'static str; 3],
}

const UNICODE: Glyphs = Glyphs {
    top: ["┌", "┐"],
    divider: ["├", "┤"],
    bottom: ["└", "┘"],
    across: "─",
    side: "│",
    arrow: "←",
    changed: "▶",
    bracket: ["╮", "│", "╯"],
};

const ASCII: Glyphs = Glyphs {
    top: ["+", "+"],
    divider: ["+", "+"],
    bottom: ["+", "+"],
    across: "-",
    side: "|",
    arrow: "<-",
    changed: ">",
    bracket: ["\\", "|", "/"],
};

impl DrawingArgs {
    pub fn glyphs(self) -> &'static Glyphs {
        if self.ascii { &ASCII } else { &UNICODE }
    }
}

impl Picture {
    pub fn write_text(&self, out: &mut impl Write, args: DrawingArgs) -> io::Result<()> {
        let glyphs = args.glyphs();
        let Glyphs { across, side, arrow, .. } = glyphs;
        let widest = |width: &dyn Fn(&PictureRow) -> usize| self.rows.iter().map(width).max().unwrap_or(0);
        let number_widths: Vec<usize> = (0..self.columns.len())
            .map(|at| widest(&|row| row.numbers[at].len()).max(self.columns[at].len()).max(4))
            .collect();
        let numbers = |cells: &mut dyn Iterator<Item = &str>| -> String {
            cells.zip(&number_widths).map(|(cell, width)| format!("  {cell:>width$}")).collect()
        };
        let label_width = widest(&|row| if row.detail.is_empty() { 0 } else { row.label.width() }).max(NARROWEST_LABEL);
        let text_width = |row: &PictureRow| {
            if row.detail.is_empty() { row.label.width() } else { label_width + 2 + row.detail.width() }
        };
        let (text, value) = (widest(&text_width).max(NARROWEST_BOX), widest(&|row| row.value.width()));
        let inside = text + if value > 0 { value + 2 } else { 0 };
        let rule = |[left, right]: [&str; 2], caption: &str| {
            let caption = if caption.is_empty() { String::new() } else { format!(" {caption} ") };
            format!("{left}{across}{caption}{}{right}", across.repeat(inside + 1 - caption.len()))
        };
        let blank = numbers(&mut self.columns.iter().map(|_| ""));

        writeln!(out, "{DIM}{}  {}{DIM:#}", numbers(&mut self.columns.iter().copied()), rule(glyphs.top, ""))?;
        for (at, row) in self.rows.iter().enumerate() {
            if let Some(caption) = row.divider {
                writeln!(out, "{blank}  {DIM}{}{DIM:#}", rule(glyphs.divider, caption))?;
            }
            let (style, plain) = (style_of(row), if row.emphasis == Emphasis::Faint { DIM } else { Style::new() });
            let flag = if row.emphasis == Emphasis::Changed { glyphs.changed } else { " " };
            let cells = numbers(&mut row.numbers.iter().map(String::as_str));
            write!(out, "{plain}{cells}{plain:#} {flag}{DIM}{side}{DIM:#} {style}{}{style:#}", row.label)?;
            if !row.detail.is_empty() {
                write!(out, "{:1$}  {DIM}{2}{DIM:#}", "", label_width - row.label.width(), row.detail)?;
            }
            let gap = if value > 0 { 2 } else { 0 } + text - text_width(row);
            let fill = value - row.value.width();
            write!(out, "{0:gap$}{1}{0:fill$} {DIM}{side}{DIM:#}", "", row.value)?;
            match (row.shares_with_above, self.rows.get(at + 1).is_some_and(|next| next.shares_with_above)) {
                (false, false) => {}
                (false, true) => write!(out, " {DIM}{} share bytes{DIM:#}", glyphs.bracket[0])?,
                (true, goes_on) => write!(out, " {DIM}{}{DIM:#}", glyphs.bracket[if goes_on { 1 } else { 2 }])?,
            }
            if !row.pointed_at_by.is_empty() {
                write!(out, " {BOLD}{arrow} {}{BOLD:#}", row.pointed_at_by)?;
            }
            writeln!(out)?;
        }
        writeln!(out, "{blank}  {DIM}{}{DIM:#}", rule(glyphs.bottom, ""))
    }
}

fn style_of(row: &PictureRow) -> Style {
    let style = match row.kind {
        _ if row.emphasis == Emphasis::Faint => DIM,
        Some(SlotKind::ReturnAddress) => AnsiColor::Red.on_default(),
        Some(SlotKind::SavedRegister | SlotKind::RegisterSaveArea) => AnsiColor::Blue.on_default(),
        Some(SlotKind::Canary) => AnsiColor::Yellow.on_default(),
        Some(SlotKind::Variable) => AnsiColor::Green.on_default(),
        Some(SlotKind::IncomingArgument | SlotKind::OutgoingArgument | SlotKind::HomeArea) => {
            AnsiColor::Magenta.on_default()
        }
        Some(SlotKind::Padding | SlotKind::AlignmentGap) => DIM,
        _ => Style::new(),
    };
    if row.emphasis == Emphasis::Changed { style.bold() } else { style }
}
