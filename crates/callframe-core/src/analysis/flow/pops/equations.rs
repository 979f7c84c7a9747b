//! Equations between values of sp.

/// A value of sp: a variable plus an offset.
pub type Level = (usize, i64);

/// Variables whose differences are known, as a union-find with offsets.
#[derive(Clone)]
pub struct Equations(Vec<Level>);

impl Equations {
    pub fn new(variables: usize) -> Self {
        Self((0..variables).map(|variable| (variable, 0)).collect())
    }

    fn root(&mut self, (variable, offset): Level) -> Level {
        let (mut root, mut distance) = (variable, 0);
        while self.0[root].0 != root {
            let (parent, step) = self.0[root];
            let (grandparent, next_step) = self.0[parent];
            self.0[root] = (grandparent, step + next_step);
            (root, distance) = (grandparent, distance + step + next_step);
        }
        (root, distance + offset)
    }

    /// `left - right`, if that is known.
    pub fn between(&mut self, left: Level, right: Level) -> Option<i64> {
        let (left, right) = (self.root(left), self.root(right));
        (left.0 == right.0).then_some(left.1 - right.1)
    }

    /// States that two levels are equal, unless their difference is already known.
    pub fn equate(&mut self, left: Level, right: Level) {
        let (left, right) = (self.root(left), self.root(right));
        if left.0 != right.0 {
            self.0[left.0] = (right.0, right.1 - left.1);
        }
    }
}
