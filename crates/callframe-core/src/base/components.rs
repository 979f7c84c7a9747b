//! Strongly connected components, by Tarjan's method with a stack of its own, since call chains have no limit.

const NONE: u32 = u32::MAX;

/// Sets of nodes that can all reach each other. One is numbered no later than those that lead to it.
pub struct Components<N> {
    number: Vec<u32>,
    /// All nodes, component by component.
    order: Vec<N>,
}

/// A node of a graph.
pub trait Indexed: Copy {
    fn index(self) -> usize;
}

impl<N: Indexed> Components<N> {
    /// The components that `starts` lead to, among `size` nodes.
    pub fn of<I: Iterator<Item = N>>(size: usize, starts: impl Iterator<Item = N>, next: impl Fn(N) -> I) -> Self {
        let (mut number, mut order) = (vec![NONE; size], Vec::with_capacity(size));
        // A node's place on `open` serves as its index in the search.
        let (mut low, mut open, mut count) = (vec![NONE; size], Vec::new(), 0);
        let mut path: Vec<(N, u32, I)> = Vec::new();
        for start in starts {
            let mut fresh = (low[start.index()] == NONE).then_some(start);
            loop {
                if let Some(id) = fresh.take() {
                    low[id.index()] = open.len() as u32;
                    path.push((id, open.len() as u32, next(id)));
                    open.push(id);
                }
                let Some(&mut (id, place, ref mut edges)) = path.last_mut() else { break };
                let (from, to) = match edges.next() {
                    Some(to) if low[to.index()] == NONE => {
                        fresh = Some(to);
                        continue;
                    }
                    Some(to) => (id, to),
                    None => {
                        path.pop();
                        if low[id.index()] == place {
                            open[place as usize..].iter().for_each(|member| number[member.index()] = count);
                            order.extend(open.drain(place as usize..));
                            count += 1;
                        }
                        (path.last().map_or(id, |from| from.0), id)
                    }
                };
                if number[to.index()] == NONE {
                    low[from.index()] = low[from.index()].min(low[to.index()]);
                }
            }
        }
        Self { number, order }
    }

    pub fn number(&self, id: N) -> usize {
        self.number[id.index()] as usize
    }

    pub fn are_together(&self, one: N, other: N) -> bool {
        self.number(one) == self.number(other)
    }

    /// The members of each component, those that lead nowhere else first.
    pub fn iter(&self) -> impl Iterator<Item = &[N]> {
        self.order.chunk_by(|&one, &other| self.are_together(one, other))
    }
}
