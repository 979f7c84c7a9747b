//! Tables from addresses to source lines and to inlined calls, which the reader of each format fills.

use std::ops::Range;
use std::sync::Arc;

use super::model::{SourceFrame, SourceLine};
use crate::base::Address;

/// Finds the range that holds an address. Where ranges nest, it finds the one that starts last.
pub(super) struct RangeMap<T> {
    /// Sorted by start, each with the furthest end so far.
    entries: Vec<(Range<Address>, Address, T)>,
}

impl<T> RangeMap<T> {
    pub fn get(&self, address: Address) -> Option<&T> {
        let before = &self.entries[..self.entries.partition_point(|(range, ..)| range.start <= address)];
        let mut reaching = before.iter().rev().take_while(|(_, furthest, _)| address < *furthest);
        reaching.find(|(range, ..)| range.contains(&address)).map(|(.., value)| value)
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.entries.iter().map(|(.., value)| value)
    }
}

impl<T> Default for RangeMap<T> {
    fn default() -> Self {
        Self { entries: Vec::new() }
    }
}

impl<T> FromIterator<(Range<Address>, T)> for RangeMap<T> {
    fn from_iter<I: IntoIterator<Item = (Range<Address>, T)>>(items: I) -> Self {
        let mut entries: Vec<_> = items.into_iter().map(|(range, value)| (range, Address(0), value)).collect();
        entries.sort_by_key(|(range, ..)| range.start);
        let mut furthest = Address(0);
        for (range, reach, _) in &mut entries {
            furthest = furthest.max(range.end);
            *reach = furthest;
        }
        Self { entries }
    }
}

/// A function and the calls that were inlined into it.
pub(super) struct SourceOutline {
    pub name: Option<Arc<str>>,
    /// Each comes before those that were inlined into it.
    pub inlined: Vec<InlinedCall>,
}

pub(super) struct InlinedCall {
    pub name: Option<Arc<str>>,
    pub code: Vec<Range<Address>>,
    pub called_from: Option<SourceLine>,
}

impl SourceOutline {
    /// The functions that are active at `address`, innermost first. `line` is the innermost one's.
    pub fn frames_at(&self, address: Address, mut line: Option<SourceLine>) -> Vec<SourceFrame> {
        let mut frames = Vec::new();
        for call in self.inlined.iter().rev().filter(|call| call.code.iter().any(|code| code.contains(&address))) {
            frames.push(SourceFrame { function: call.name.clone(), line, inlined: true });
            line = call.called_from.clone();
        }
        frames.push(SourceFrame { function: self.name.clone(), line, inlined: false });
        frames
    }
}
