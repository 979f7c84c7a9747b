//! The stack as the caller leaves it for the call instruction, high addresses first.

use std::io::{self, Write};

use callframe_core::abi::placement::{Home, PlacedCall};
use unicode_width::UnicodeWidthStr;

use super::text::values;
use crate::output::{DIM, plain};

/// Draws nothing if nothing is on the stack.
pub fn write(out: &mut impl Write, call: &PlacedCall, ascii: bool) -> io::Result<()> {
    let mut used =
        Vec::from_iter((call.home_area.0 > 0).then(|| (0, call.home_area.0, "home area, for the callee".into())));
    for (label, value) in values(call) {
        for piece in &value.location.pieces {
            let Home::Stack(offset) = piece.home else { continue };
            let text = if value.location.by_reference {
                format!("address of {}", label.replace("(result)", "the result"))
            } else {
                format!("{label}  {}", value.type_name)
            };
            used.push((offset.0, piece.size.0, plain(&text).into_owned()));
        }
    }
    used.sort();
    let (mut slots, mut end) = (Vec::new(), 0);
    for (offset, size, text) in used.into_iter().chain([(call.stack_size.0, 0, String::new())]) {
        slots.extend((offset > end).then(|| (end, offset - end, "padding".to_owned())));
        slots.extend((size > 0).then_some((offset, size, text)));
        end = offset + size;
    }
    let Some(width) = slots.iter().map(|(_, _, text)| text.width()).max() else { return Ok(()) };
    let [top_left, top_right, bottom_left, bottom_right, across, side, arrow] =
        if ascii { ["+", "+", "+", "+", "-", "|", "<-"] } else { ["┌", "┐", "└", "┘", "─", "│", "←"] };
    let (rule, digits) = (across.repeat(width + 2), call.stack_size.to_string().len().max(3) + 1);
    writeln!(out, "    {DIM}{:>digits$}  {:>digits$}{DIM:#}  {top_left}{rule}{top_right}", "sp", "size")?;
    for (offset, size, text) in slots.iter().rev() {
        let mark = if *offset == 0 { format!(" {arrow} sp before the call") } else { String::new() };
        let spare = width - text.width();
        writeln!(out, "    {offset:>+digits$}  {size:>digits$}  {side} {text}{:spare$} {side}{mark}", "")?;
    }
    writeln!(out, "    {:digits$}  {:digits$}  {bottom_left}{rule}{bottom_right}", "", "")
}
