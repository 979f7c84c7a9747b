//! Finds the long recursions in a stack.

use std::collections::HashSet;
use std::hash::Hash;
use std::ops::Range;

const SHORTEST_FOLD: usize = 12;

/// The long runs of frames that have all appeared before, less the last of each, which shows where the run began.
///
/// This also folds a recursion that has no period, such as a parser's. A frame without a key is never folded.
pub fn recursions<Key: Hash + Eq>(keys: impl IntoIterator<Item = Option<Key>>) -> Vec<Range<usize>> {
    let (mut seen, mut start, mut folds) = (HashSet::new(), 0, Vec::new());
    for (at, key) in keys.into_iter().chain([None]).enumerate() {
        if key.is_none_or(|key| seen.insert(key)) {
            if at - start > SHORTEST_FOLD {
                folds.push(start..at - 1);
            }
            start = at + 1;
        }
    }
    folds
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folded(stack: &str) -> Vec<(usize, usize)> {
        let keys = stack.chars().map(|frame| (frame != '!').then_some(frame));
        recursions(keys).into_iter().map(|fold| (fold.start, fold.end)).collect()
    }

    #[test]
    fn only_long_runs_of_known_frames_are_folded() {
        assert_eq!(folded("xababababm"), []);
        assert_eq!(folded("xabbabaababbbaabbam"), [(3, 17)]);
        assert_eq!(folded("aaaaaaaaaaaaaaaa!aaaaaaaaaaaaaaaa"), [(1, 15), (17, 32)]);
    }
}
