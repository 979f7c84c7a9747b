//! A structure's or union's layout as text.

use std::io::{self, Write};

use anstyle::Style;
use callframe_core::abi::types::{FieldLayout, RecordLayout};

use super::table::TextTable;
use crate::output::{BOLD, DIM, plain};

pub fn write(out: &mut impl Write, layouts: &[RecordLayout]) -> io::Result<()> {
    write!(out, "{BOLD}{}{BOLD:#}", plain(&layouts[0].name))?;
    let [layout] = layouts else { return side_by_side(out, layouts) };
    writeln!(out, "  size {}, alignment {}, padding {}", layout.size, layout.alignment, padding(layout))?;
    let fields = layout.fields.iter().map(|field| {
        let bits = bits(field).map(|bits| format!(", {bits}")).unwrap_or_default();
        (field.offset, field.size, name(field), format!("{}{bits}", field.type_name), Style::new())
    });
    let gaps = layout.padding.iter().map(|gap| (gap.offset, gap.size, "(padding)".into(), String::new(), DIM));
    let mut rows: Vec<_> = fields.chain(gaps).collect();
    rows.sort_by_key(|row| row.0);
    let mut table = TextTable::new(["offset", "size", "name", "type"], [0, 1]);
    for (offset, size, name, type_name, style) in rows {
        table.row([offset.to_string(), size.to_string(), name, type_name].map(|cell| (cell, style)));
    }
    table.write(out, "  ")
}

fn side_by_side(out: &mut impl Write, layouts: &[RecordLayout]) -> io::Result<()> {
    let targets = layouts.iter().map(|layout| layout.target.unwrap_or_default());
    let mut table = TextTable::new([" ", ""].into_iter().chain(targets), []);
    let place =
        |field: &FieldLayout| format!("at {}, {}", field.offset, bits(field).unwrap_or(format!("size {}", field.size)));
    for (index, field) in layouts[0].fields.iter().enumerate() {
        table.compare(name(field), layouts.iter().map(|layout| layout.fields.get(index).map_or("-".into(), place)));
    }
    table.compare("(padding)".into(), layouts.iter().map(|layout| padding(layout).to_string()));
    table.compare("(size)".into(), layouts.iter().map(|layout| layout.size.to_string()));
    table.compare("(alignment)".into(), layouts.iter().map(|layout| layout.alignment.to_string()));
    writeln!(out)?;
    table.write(out, "")
}

fn name(field: &FieldLayout) -> String {
    field.name.clone().unwrap_or_else(|| "(unnamed)".into())
}

fn padding(layout: &RecordLayout) -> u64 {
    layout.padding.iter().map(|gap| gap.size.0).sum()
}

/// A bit-field's bits, counted from the byte at its offset.
fn bits(field: &FieldLayout) -> Option<String> {
    Some(match (field.bit_offset? % 8, field.bit_width?) {
        (first, ..=1) => format!("bit {first}"),
        (first, width) => format!("bits {first} to {}", first + width - 1),
    })
}
