//! Prints a value of a known type from its bytes.

use super::types::{Member, Shape, SourceType};

/// Aggregates are cut short once their text is this long.
const LONG_ENOUGH: usize = 60;
const DEEPEST: usize = 8;

impl SourceType {
    /// The value in `bytes` as C would write it: `-3`, `"text"`, `{x = 1, y = 2}`. A long one ends in `...`.
    pub fn value_text(&self, bytes: &[u8]) -> String {
        let mut text = String::new();
        self.write_value(bytes, 0, &mut text);
        text
    }

    fn write_value(&self, bytes: &[u8], depth: usize, text: &mut String) {
        let size = self.size.and_then(|size| usize::try_from(size.0).ok()).unwrap_or(bytes.len());
        let (whole, bytes) = (bytes.len() >= size, &bytes[..size.min(bytes.len())]);
        match &*self.shape {
            _ if depth > DEEPEST => text.push_str("..."),
            Shape::Array { element, .. }
                if matches!(*element.shape, Shape::Character { .. }) && is_text(element, bytes) =>
            {
                let shown = bytes.iter().take_while(|&&byte| byte != 0);
                let more = if shown.clone().count() > LONG_ENOUGH { "..." } else { "" };
                let shown: Vec<u8> = shown.copied().take(LONG_ENOUGH).collect();
                text.push_str(&format!("\"{}\"{more}", shown.escape_ascii()));
            }
            Shape::Array { element, .. } => {
                let stride = element.size.map_or(0, |size| size.0 as usize).max(1);
                write_list(bytes.chunks(stride), whole, text, |bytes, text| {
                    element.write_value(bytes, depth + 1, text)
                });
            }
            Shape::Record { members, .. } => {
                write_list(members.iter(), true, text, |member, text| member.write_value(bytes, depth + 1, text));
            }
            _ if !whole => text.push('?'),
            _ => text.push_str(&self.scalar_text(bytes)),
        }
    }

    fn scalar_text(&self, bytes: &[u8]) -> String {
        match (&*self.shape, bytes.len()) {
            (Shape::Float, 4) => format!("{:?}", f32::from_bits(number(bytes) as u32)),
            (Shape::Float, 8) => format!("{:?}", f64::from_bits(number(bytes) as u64)),
            (Shape::Complex, 8) => complex_text(bytes, |half| f32::from_bits(number(half) as u32)),
            (Shape::Complex, 16) => complex_text(bytes, |half| f64::from_bits(number(half) as u64)),
            (_, 1..=16) => self.integer_text(number(bytes), 8 * bytes.len() as u32),
            _ => {
                let shown: Vec<String> = bytes.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
                shown.join(" ") + if bytes.len() > 16 { " ..." } else { "" }
            }
        }
    }

    fn integer_text(&self, value: u128, bits: u32) -> String {
        let extended = ((value << (128 - bits)) as i128) >> (128 - bits);
        let decimal = |signed: bool| if signed { extended.to_string() } else { value.to_string() };
        match &*self.shape {
            Shape::Boolean if value <= 1 => (value == 1).to_string(),
            Shape::Boolean => decimal(false),
            Shape::Character { .. } if (32..127).contains(&value) => format!("{value} {:?}", value as u8 as char),
            Shape::Integer { signed } | Shape::Character { signed } => decimal(*signed),
            Shape::Enumeration { signed, values } => {
                let named = values.iter().find(|(_, constant)| [extended as i64, value as i64].contains(constant));
                named.map_or_else(|| decimal(*signed), |(name, _)| name.clone())
            }
            _ => format!("{value:#x}"),
        }
    }
}

impl Member {
    fn write_value(&self, record: &[u8], depth: usize, text: &mut String) {
        if !self.name.is_empty() {
            text.push_str(&format!("{} = ", self.name));
        }
        let bytes = usize::try_from(self.bit_offset / 8).ok().and_then(|start| record.get(start..)).unwrap_or_default();
        match self.bits {
            None => self.ty.write_value(bytes, depth, text),
            Some(bits @ 1..=64) if (self.bit_offset % 8 + bits).div_ceil(8) <= bytes.len() as u64 => {
                let value = number(bytes) >> (self.bit_offset % 8) & ((1 << bits) - 1);
                text.push_str(&self.ty.integer_text(value, bits as u32));
            }
            Some(_) => text.push('?'),
        }
    }
}

fn write_list<T>(items: impl Iterator<Item = T>, whole: bool, text: &mut String, write: impl Fn(T, &mut String)) {
    text.push('{');
    let mut cut = !whole;
    for (index, item) in items.enumerate() {
        if index > 0 && text.len() > LONG_ENOUGH {
            cut = true;
            break;
        }
        text.push_str(if index > 0 { ", " } else { "" });
        write(item, text);
    }
    text.push_str(if cut { ", ...}" } else { "}" });
}

/// Whether a character array holds printable text, or is all zeros.
fn is_text(element: &SourceType, bytes: &[u8]) -> bool {
    let mut text = bytes.iter().take_while(|&&byte| byte != 0).peekable();
    element.size.is_some_and(|size| size.0 == 1)
        && (text.peek().is_some() || bytes.iter().all(|&byte| byte == 0))
        && text.all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

fn complex_text<F: std::fmt::Debug>(bytes: &[u8], read: impl Fn(&[u8]) -> F) -> String {
    let (real, imaginary) = bytes.split_at(bytes.len() / 2);
    format!("{:?} + {:?}i", read(real), read(imaginary))
}

/// The little-endian number in the first 16 bytes.
fn number(bytes: &[u8]) -> u128 {
    bytes.iter().take(16).rev().fold(0, |value, &byte| value << 8 | u128::from(byte))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::base::ByteSize;
    use crate::debuginfo::types::TypeName;

    fn ty(size: u64, shape: Shape) -> Arc<SourceType> {
        Arc::new(SourceType::new(TypeName::of("t"), Some(ByteSize(size)), shape))
    }

    fn array(element: Arc<SourceType>, count: u64) -> Arc<SourceType> {
        ty(element.size.unwrap().0 * count, Shape::Array { element, count: Some(count), vector: false })
    }

    #[test]
    fn values_read_as_in_c() {
        let (short, character) = (ty(2, Shape::Integer { signed: true }), ty(1, Shape::Character { signed: true }));
        assert_eq!(short.value_text(&[0xfd, 0xff]), "-3");
        assert_eq!(short.value_text(&[0xfd]), "?");
        assert_eq!(ty(8, Shape::Float).value_text(&2.5f64.to_le_bytes()), "2.5");
        assert_eq!(array(character.clone(), 5).value_text(b"hi\n\0z"), r#""hi\n""#);
        assert_eq!(array(character, 2).value_text(&[0x1b, 0xff]), "{27, -1}");
        assert!(array(short.clone(), 500).value_text(&[0; 1000]).ends_with("0, 0, ...}"));

        let member = |name: &str, bit_offset, bits| Member { name: name.into(), ty: short.clone(), bit_offset, bits };
        let members = vec![member("x", 0, None), member("flag", 17, Some(3))];
        let record = ty(4, Shape::Record { members, is_union: false, passed_by_reference: false });
        assert_eq!(record.value_text(&[7, 0, 0b1100, 0]), "{x = 7, flag = -2}");
    }
}
