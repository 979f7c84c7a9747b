//! Cuts gaps into the smallest runs of code that could each be a function.

use std::ops::Range;

use super::scan::{Mention, Opening, Scan};
use crate::analysis::program::Program;
use crate::isa::effect::Flow;
use crate::units::Address;

/// The best reason to think that code starts at an address, from the weakest up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    /// A jump from nearby, which may be a tail call.
    NearJump,
    /// A pointer, which may also be to a label or to data.
    Pointer,
    /// An address that other code forms.
    Formed,
    /// A jump or branch from beyond another function: a tail call, or the way into a cold part.
    FarJump,
    /// It is called, or the file lists it.
    Certain,
}

/// Code that nothing falls into, except perhaps a call, and that no branch nearby enters or leaves.
pub struct Piece {
    pub range: Range<Address>,
    pub evidence: Evidence,
    /// The last instruction of the piece before.
    pub previous: Option<Flow>,
    /// Whether a table or a near jump may lead from it to a later piece.
    pub may_continue: bool,
    pub is_decodable: bool,
}

/// The pieces of all gaps. They are grouped in stretches, whose edges no function crosses.
pub fn stretches(program: &Program, scan: &Scan) -> Vec<Vec<Piece>> {
    let mut cutter = Cutter { scan, evidence: vec![Evidence::None; scan.openings.len()], edges: Vec::new() };
    let listed = program.functions.all().iter().filter(|function| !function.is_sized).map(|function| function.address);
    listed.chain(scan.calls.iter().map(|call| call.to)).for_each(|start| cutter.note(start, Evidence::Certain));
    scan.pointers.iter().for_each(|&pointer| cutter.note(pointer, Evidence::Pointer));
    cutter.draw_edges();
    for formed in &scan.formed {
        cutter.note(formed.to, if cutter.is_near(formed) { Evidence::Pointer } else { Evidence::Formed });
    }
    cutter.draw_edges();
    for jump in scan.jumps.iter().chain(&scan.branches) {
        cutter.note(jump.to, if cutter.is_near(jump) { Evidence::NearJump } else { Evidence::FarJump });
    }
    cutter.cut()
}

struct Cutter<'a> {
    scan: &'a Scan,
    /// For each opening.
    evidence: Vec<Evidence>,
    /// Where stretches start and end, in order.
    edges: Vec<Address>,
}

/// The items of a sorted list whose address lies in `range`.
fn within<'a, T>(items: &'a [T], address: impl Fn(&T) -> Address, range: &Range<Address>) -> &'a [T] {
    let rest = &items[items.partition_point(|item| address(item) < range.start)..];
    &rest[..rest.partition_point(|item| address(item) < range.end)]
}

impl Cutter<'_> {
    fn opening_at(&self, address: Address) -> Option<usize> {
        self.scan.openings.binary_search_by_key(&address, |opening| opening.address).ok()
    }

    fn note(&mut self, address: Address, evidence: Evidence) {
        if let Some(index) = self.opening_at(address) {
            self.evidence[index] = self.evidence[index].max(evidence);
        }
    }

    fn draw_edges(&mut self) {
        let openings = self.scan.openings.iter().zip(&self.evidence);
        let starts =
            openings.filter(|&(_, &evidence)| evidence >= Evidence::Formed).map(|(opening, _)| opening.address);
        self.edges = starts.chain(self.scan.gaps.iter().flat_map(|gap| [gap.start, gap.end])).collect();
        self.edges.sort_unstable();
        self.edges.dedup();
    }

    fn stretch_of(&self, address: Address) -> usize {
        self.edges.partition_point(|&edge| edge <= address)
    }

    fn is_near(&self, mention: &Mention) -> bool {
        self.stretch_of(mention.from) == self.stretch_of(mention.to)
    }

    /// For each opening, whether an edge that cannot be a tail call passes over it or comes to it from before.
    fn crossed(&self) -> Vec<bool> {
        let openings = &self.scan.openings;
        let follows_call = |index: usize| matches!(openings[index].previous, Some(Flow::Call(_) | Flow::CallTo(_)));
        let is_inner = |jump: &&Mention| {
            self.opening_at(jump.to).is_none_or(|at| {
                follows_call(at) && self.evidence[at] == Evidence::NearJump && openings[at].previous_end == jump.to
            })
        };
        let mut changes = vec![0_i32; openings.len() + 1];
        for edge in self.scan.jumps.iter().filter(is_inner).chain(&self.scan.branches).filter(|edge| self.is_near(edge))
        {
            let after = |address| openings.partition_point(|opening| opening.address <= address);
            changes[after(edge.from.min(edge.to))] += 1;
            changes[after(edge.from.max(edge.to))] -= 1;
        }
        let depths = changes.iter().scan(0, |depth, change| {
            *depth += change;
            Some(*depth > 0)
        });
        depths.collect()
    }

    fn cut(&self) -> Vec<Vec<Piece>> {
        let (scan, crossed) = (self.scan, self.crossed());
        // Most calls return, so a cut after one needs a reason.
        let is_cut = |&(index, opening): &(usize, &Opening)| {
            let follows_call = matches!(opening.previous, Some(Flow::Call(_) | Flow::CallTo(_)));
            !crossed[index]
                && (!follows_call
                    || opening.previous_end < opening.address
                    || self.evidence[index] > Evidence::NearJump)
        };
        let cuts: Vec<(usize, &Opening)> = scan.openings.iter().enumerate().filter(is_cut).collect();
        let mut stretches: Vec<Vec<Piece>> = Vec::new();
        for (position, &(index, opening)) in cuts.iter().enumerate() {
            let gap = &scan.gaps[scan.gaps.partition_point(|gap| gap.end <= opening.address)];
            let next = cuts.get(position + 1).map(|cut| cut.1).filter(|next| next.address < gap.end);
            let range = opening.address..next.map_or(gap.end, |next| next.previous_end.max(opening.address + 1));
            let leaves = |jump: &Mention| jump.to >= range.end && self.is_near(jump);
            let piece = Piece {
                evidence: self.evidence[index],
                previous: opening.previous,
                may_continue: !within(&scan.indirect_jumps, |&at| at, &range).is_empty()
                    || within(&scan.jumps, |jump| jump.from, &range).iter().any(leaves),
                is_decodable: within(&scan.undecodable, |&at| at, &range).is_empty(),
                range,
            };
            let is_alongside =
                |pieces: &&mut Vec<Piece>| self.stretch_of(pieces[0].range.start) == self.stretch_of(opening.address);
            match stretches.last_mut().filter(is_alongside) {
                Some(pieces) => pieces.push(piece),
                None => stretches.push(vec![piece]),
            }
        }
        stretches
    }
}
