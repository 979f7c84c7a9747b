//! A set of frame bytes.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges of offsets. Ranges that overlap are joined, and those that only touch stay apart.
#[derive(Default)]
pub struct Ranges(BTreeMap<i64, i64>);

impl Ranges {
    pub fn insert(&mut self, mut bytes: Range<i64>) {
        while let Some(other) = self.last_overlapping(&bytes) {
            self.0.remove(&other.start);
            bytes = bytes.start.min(other.start)..bytes.end.max(other.end);
        }
        if !bytes.is_empty() {
            self.0.insert(bytes.start, bytes.end);
        }
    }

    fn last_overlapping(&self, bytes: &Range<i64>) -> Option<Range<i64>> {
        let (&start, &end) = self.0.range(..bytes.end).next_back()?;
        (end > bytes.start && !bytes.is_empty()).then_some(start..end)
    }

    pub fn overlaps(&self, bytes: &Range<i64>) -> bool {
        self.last_overlapping(bytes).is_some()
    }

    pub fn contains(&self, offset: i64) -> bool {
        self.overlaps(&(offset..offset.saturating_add(1)))
    }

    /// The parts of the set that lie in `bounds`, from the lowest up.
    pub fn within(&self, bounds: Range<i64>) -> Vec<Range<i64>> {
        let reaching = self.0.range(..bounds.end).rev().take_while(|&(_, &end)| end > bounds.start);
        let mut parts: Vec<_> = reaching.map(|(&start, &end)| start.max(bounds.start)..end.min(bounds.end)).collect();
        parts.retain(|part| !part.is_empty());
        parts.reverse();
        parts
    }

    /// The parts of `bounds` that are not in the set, from the lowest up.
    pub fn gaps(&self, bounds: Range<i64>) -> Vec<Range<i64>> {
        let (mut gaps, mut from) = (Vec::new(), bounds.start);
        for part in self.within(bounds.clone()) {
            gaps.push(from..part.start);
            from = part.end;
        }
        gaps.push(from..bounds.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

impl FromIterator<Range<i64>> for Ranges {
    fn from_iter<I: IntoIterator<Item = Range<i64>>>(ranges: I) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|bytes| set.insert(bytes));
        set
    }
}

#[cfg(test)]
mod tests {
    use super::Ranges;

    #[test]
    fn parts_and_gaps_agree_with_a_plain_set() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut range = || {
            let start = random.i64(-40..40);
            start..start + random.i64(0..12)
        };
        for _ in 0..500 {
            let (inserted, bounds) = ([range(), range(), range(), range(), range()], range());
            let set: Ranges = inserted.iter().cloned().collect();
            let (held, free): (Vec<i64>, _) = bounds.clone().partition(|at| inserted.iter().any(|it| it.contains(at)));
            assert_eq!(set.within(bounds.clone()).into_iter().flatten().collect::<Vec<_>>(), held);
            assert_eq!(set.gaps(bounds.clone()).into_iter().flatten().collect::<Vec<_>>(), free);
            assert_eq!(set.overlaps(&bounds), !held.is_empty());
        }
    }
}
