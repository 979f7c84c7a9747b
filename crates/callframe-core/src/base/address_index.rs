//! Finds an address in a sorted list, with few misses of the cache.

use std::ops::Range;

use crate::base::units::Address;

/// Cuts the span of a sorted list into equal buckets, so that a binary search starts from a few entries.
#[derive(Clone, Debug, Default)]
pub struct AddressIndex {
    lowest: Address,
    shift: u32,
    /// For each bucket and the end, how many entries lie before it. Empty if there is no index.
    firsts: Vec<u32>,
}

impl AddressIndex {
    pub fn new<T>(list: &[T], key: impl Fn(&T) -> Address) -> Self {
        let Some((lowest, highest)) = list.first().map(&key).zip(list.last().map(&key)) else { return Self::default() };
        let shift = ((highest - lowest) / list.len() as u64).checked_ilog2().map_or(0, |bits| (bits + 1).min(63));
        let mut firsts = Vec::with_capacity(((highest - lowest) >> shift) as usize + 2);
        for (entry, position) in list.iter().zip(0..) {
            firsts.resize(((key(entry) - lowest) >> shift) as usize + 1, position);
        }
        firsts.push(list.len() as u32);
        Self { lowest, shift, firsts }
    }

    /// As `partition_point`, for a test that holds of every entry below `address` and of none above it.
    #[inline]
    pub fn partition_point<T>(&self, list: &[T], address: Address, is_before: impl FnMut(&T) -> bool) -> usize {
        let window = self.window(address).unwrap_or(0..list.len());
        window.start + list[window].partition_point(is_before)
    }

    #[inline]
    fn window(&self, address: Address) -> Option<Range<usize>> {
        let last = self.firsts.len().checked_sub(2)?;
        let bucket = (address.0.saturating_sub(self.lowest.0) >> self.shift).min(last as u64) as usize;
        Some(self.firsts[bucket] as usize..self.firsts[bucket + 1] as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_search_of_the_whole_list_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let (base, mask) = (random.u64(..), u64::MAX >> random.u32(..64));
            let length = random.usize(..40);
            let mut near = || Address(base ^ random.u64(..) & mask);
            let mut list: Vec<Address> = (0..length).map(|_| near()).collect();
            list.sort();
            let index = AddressIndex::new(&list, |&it| it);
            for at in list.iter().copied().chain([near(), near(), Address(0), Address(u64::MAX)]) {
                assert_eq!(index.partition_point(&list, at, |&it| it < at), list.partition_point(|&it| it < at));
                assert_eq!(index.partition_point(&list, at, |&it| it <= at), list.partition_point(|&it| it <= at));
            }
        }
    }
}
