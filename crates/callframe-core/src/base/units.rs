//! A type for each kind of number, so that a mix-up does not compile.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A place in a file's address space or in a process. JSON holds it as a hex string.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address(pub u64);

impl Address {
    /// The address `bytes` further on, or further back when negative.
    pub const fn offset(self, bytes: i64) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }
}

impl Add<u64> for Address {
    type Output = Self;

    fn add(self, bytes: u64) -> Self {
        Self(self.0.wrapping_add(bytes))
    }
}

impl Sub for Address {
    type Output = u64;

    fn sub(self, start: Self) -> u64 {
        self.0.wrapping_sub(start.0)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if f.width().is_some() { f.pad(&format!("{:#x}", self.0)) } else { write!(f, "{:#x}", self.0) }
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::str::FromStr for Address {
    type Err = std::num::ParseIntError;

    /// Reads hex digits, with or without `0x`. WinDbg puts a backtick before the last eight.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = after_hex_prefix(text).unwrap_or(text);
        match digits.split_once('`') {
            Some((high, low)) if low.len() == 8 => u64::from_str_radix(&format!("{high}{low}"), 16),
            _ => u64::from_str_radix(digits, 16),
        }
        .map(Self)
    }
}

/// Reads the number in `name+offset`. As in gdb, it is decimal unless it starts with `0x`.
pub fn parse_offset(text: &str) -> Option<u64> {
    after_hex_prefix(text).map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16)).ok()
}

fn after_hex_prefix(text: &str) -> Option<&str> {
    text.strip_prefix("0x").or_else(|| text.strip_prefix("0X"))
}

impl Serialize for Address {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Address {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Cow::<str>::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

impl JsonSchema for Address {
    fn schema_name() -> Cow<'static, str> {
        "Address".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "pattern": "^0x[0-9a-f]+$" })
    }
}

/// A distance in bytes from the CFA, the stack pointer just before the call. A frame's own bytes are negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct CfaOffset(pub i64);

impl Add<ByteSize> for CfaOffset {
    type Output = Self;

    fn add(self, size: ByteSize) -> Self {
        Self(self.0.saturating_add_unsigned(size.0))
    }
}

impl fmt::Display for CfaOffset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:+}", self.0))
    }
}

/// A count of bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct ByteSize(pub u64);

impl Add for ByteSize {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::iter::Sum for ByteSize {
    fn sum<I: Iterator<Item = Self>>(sizes: I) -> Self {
        sizes.fold(Self(0), Add::add)
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// How the bytes at an address are to be decoded. Only the instruction set knows what the numbers mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DecodeMode {
    /// Which encoding is in use, where an instruction set has several: Arm or Thumb.
    pub encoding: u8,
    /// What earlier instructions left for the next ones, as `it` does. A jump clears it.
    pub pending: u8,
}

impl DecodeMode {
    /// The only mode of an instruction set that has one.
    pub const USUAL: Self = Self { encoding: 0, pending: 0 };
}

/// Where an instruction starts, and how to decode it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CodeAddress {
    pub address: Address,
    pub mode: DecodeMode,
}

impl CodeAddress {
    pub const fn usual(address: Address) -> Self {
        Self { address, mode: DecodeMode::USUAL }
    }

    /// Where a jump from here arrives, if it keeps the encoding.
    pub const fn jump_to(self, address: Address) -> Self {
        Self { address, mode: DecodeMode { pending: 0, ..self.mode } }
    }
}
