//! Text in aligned columns.

use std::io::{self, Write};

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use crate::output::{self, DIM, WARNING};

/// Longer cells push their own row along, and leave the column as it is.
const MAX_COLUMN: usize = 48;

pub struct TextTable {
    /// The columns that hold numbers.
    right_aligned: Vec<usize>,
    rows: Vec<Vec<(String, Style)>>,
}

impl TextTable {
    pub fn new<S: AsRef<str>>(headings: impl IntoIterator<Item = S>, right_aligned: impl Into<Vec<usize>>) -> Self {
        let mut table = Self { right_aligned: right_aligned.into(), rows: Vec::new() };
        table.row(headings.into_iter().map(|heading| (heading.as_ref().to_owned(), DIM)));
        table
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = (String, Style)>) {
        self.rows.push(cells.into_iter().map(|(text, style)| (output::plain(&text).into_owned(), style)).collect());
    }

    /// A row with a cell for each target, after a mark if they are not all alike.
    pub fn compare(&mut self, label: String, cells: impl Iterator<Item = String>) {
        let cells: Vec<String> = cells.collect();
        let differs = cells.iter().any(|cell| *cell != cells[0]);
        let style = |cell: &String| if *cell == cells[0] { Style::new() } else { WARNING };
        let start = [(if differs { "*" } else { " " }.into(), WARNING), (label, Style::new())];
        self.row(start.into_iter().chain(cells.iter().map(|cell| (cell.clone(), style(cell)))));
    }

    pub fn write(&self, out: &mut impl Write, indent: &str) -> io::Result<()> {
        let mut widths = vec![0; self.rows.iter().map(Vec::len).max().unwrap_or(0)];
        for (column, (text, _)) in self.rows.iter().flat_map(|row| row.iter().enumerate()) {
            widths[column] = widths[column].max(text.width().min(MAX_COLUMN));
        }
        for row in &self.rows {
            let mut gap = indent.len();
            for (column, (text, style)) in row.iter().enumerate() {
                let spare = widths[column].saturating_sub(text.width());
                let before = if self.right_aligned.contains(&column) { spare } else { 0 };
                gap += before;
                if !text.trim().is_empty() {
                    write!(out, "{:gap$}{style}{text}{style:#}", "")?;
                    gap = 0;
                } else {
                    gap += text.len();
                }
                gap += spare - before + if widths[column] == 1 { 1 } else { 2 };
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
