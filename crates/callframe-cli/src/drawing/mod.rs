//! Draws frames. A [`Picture`] says what goes in each row, and `text` and `svg` lay it out.

mod picture;
pub mod svg;
mod text;

use clap::Args;

pub use picture::{Emphasis, Picture, PictureRow};
pub use text::Glyphs;
use unicode_width::UnicodeWidthChar;

#[derive(Args, Clone, Copy, Debug, Default)]
pub struct DrawingArgs {
    /// Draw with ASCII characters only
    #[arg(long, global = true, display_order = 100)]
    pub ascii: bool,
}

/// Text from a binary, made safe and cut to at most `width` columns.
pub fn fitted(text: &str, width: usize) -> String {
    let text = crate::output::plain(text);
    if unicode_width::UnicodeWidthStr::width(&*text) <= width {
        return text.into_owned();
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.width().unwrap_or(0);
        used + 3 <= width
    };
    text.chars().take_while(fits).chain("...".chars()).collect()
}

/// Breaks text at spaces into lines of at most `width` characters, unless one word is longer.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut().filter(|line| line.chars().count() + word.chars().count() < width) {
            Some(line) => line.extend([" ", word]),
            None => lines.push(word.into()),
        }
    }
    lines
}
