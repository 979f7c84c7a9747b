//! Works out, from the code alone, which frames lay in an overwritten part of the stack.
//!
//! Above the damage is a return address, and so a known callee with a known CFA. Each call that it makes is at a known
//! depth, and so on inwards. A chain of calls whose frames fill the gap to the byte, and that ends in the damaged
//! function, ties that return address to the crash. A stale one almost never has such a chain.

use std::collections::VecDeque;

use rustc_hash::{FxHashMap, FxHashSet};

use super::code::{CallOutline, CalledCode};
use super::stack::Activation;
use super::step::Stepper;
use crate::base::{Address, CfaOffset};

const MOST_LOST_FRAMES: usize = 16;
const MOST_CALLS_TRIED: usize = 400;

/// The frame at which the walk broke off.
#[derive(Clone, Copy)]
pub(super) struct Shore {
    /// Where it stopped. That is unknown if it has returned to a wild address.
    pub instruction: Option<Address>,
    /// That is unknown if its frame is found from a register that was lost.
    pub cfa: Option<Address>,
}

/// A way from a return address to the shore, or what several ways have in common.
#[derive(Clone, Default)]
pub(super) struct Span {
    /// From the outside in.
    pub frames: Vec<LostFrame>,
    /// Whether the ways part after these frames.
    pub is_cut: bool,
    /// The function that has returned, if that is what was sought.
    pub returned: Option<Activation>,
}

#[derive(Clone, Copy)]
pub(super) struct LostFrame {
    function: Address,
    pub pc: Address,
    pub sp: Address,
    /// Whether another call in the function fits as well as the one before `pc`.
    pub has_other_calls: bool,
}

impl Span {
    /// Keeps what `other` agrees with.
    fn merge(&mut self, other: &Self) {
        let pairs = self.frames.iter().zip(&other.frames);
        let agreed = pairs.take_while(|(own, other)| (own.function, own.sp) == (other.function, other.sp)).count();
        self.is_cut |= other.is_cut || agreed < self.frames.len().max(other.frames.len());
        self.frames.truncate(agreed);
        for (own, other) in self.frames.iter_mut().zip(&other.frames) {
            own.has_other_calls |= other.has_other_calls || own.pc != other.pc;
        }
        self.returned = self.returned.filter(|_| self.returned == other.returned);
    }
}

/// How well a return address is tied to the shore.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fit {
    Impossible,
    /// Only through a pointer, or code that is out of sight.
    Possible,
    /// By direct calls, but the sizes of the frames or the last function cannot be confirmed.
    Likely,
    /// By direct calls whose frames fill the gap.
    Exact,
}

/// A call that may have been made in the gap: its callee, that callee's CFA, and the way to it.
type Attempt = (CalledCode, Address, Span);

impl Stepper<'_, '_> {
    /// Looks for the shortest way to `shore` from a call to `callee` that was made with sp at `cfa`.
    pub fn bridge(&self, callee: &CalledCode, cfa: Address, shore: Shore) -> (Fit, Option<Span>) {
        let Some(goal) = shore.cfa else {
            let is_shore = |function: &CallOutline| shore.instruction.is_some_and(|at| function.contains(at));
            if self.code.users(callee, is_shore).functions.iter().any(|function| is_shore(function)) {
                return (Fit::Exact, Some(Span::default()));
            }
            return (self.reach(callee, shore), None);
        };
        let mut level = vec![(callee.clone(), cfa, Span::default())];
        // Whether a chain that fits may have been missed.
        let (mut inexact, mut tried) = (false, 0);
        for _ in 0..=MOST_LOST_FRAMES {
            let (arrived, above): (Vec<Attempt>, _) = level.into_iter().partition(|attempt| attempt.1 == goal);
            if let Some((fit, span)) = self.best_arrival(&arrived, shore) {
                return (fit, Some(span));
            }
            inexact |= arrived.iter().any(|call| self.code.users(&call.0, |_| false).open);
            level = Vec::new();
            for (inner, cfa, span) in without_repeats(above) {
                tried += 1;
                if tried > MOST_CALLS_TRIED {
                    return (self.reach(callee, shore), None);
                }
                let users = self.code.users(&inner, |_| false);
                inexact |= users.open;
                for function in &users.functions {
                    inexact |= self.descend(function, cfa, goal, &span, &mut level);
                }
            }
        }
        (if inexact || !level.is_empty() { self.reach(callee, shore) } else { Fit::Impossible }, None)
    }

    /// Adds the calls of `function` that stay above `goal`. Says whether any is at an unknown depth.
    fn descend(&self, function: &CallOutline, cfa: Address, to: Address, span: &Span, next: &mut Vec<Attempt>) -> bool {
        for call in &function.calls {
            let Some(depth) = call.depth.filter(|&depth| depth > 0 && depth <= cfa - to) else { continue };
            let (sp, mut span) = (Address(cfa.0 - depth), span.clone());
            // A return address that has survived says which call it was.
            let stored =
                self.return_slot_of(&call.callee).and_then(|slot| self.memory.word(self.arch, sp.offset(slot.0)));
            let survivor = stored.and_then(|stored| function.call_returning_to(self.unsigned(stored)));
            if sp > to && survivor.is_some_and(|survivor| survivor.returns_to != call.returns_to) {
                continue;
            }
            if !span.is_cut {
                let pc = call.returns_to;
                span.frames.push(LostFrame { function: function.entry, pc, sp, has_other_calls: false });
            }
            next.push((call.callee.clone(), sp, span));
        }
        function.calls.iter().any(|call| call.depth.is_none())
    }

    /// Of the calls that give their callee the shore's CFA, those that go to the shore.
    fn best_arrival(&self, arrived: &[Attempt], shore: Shore) -> Option<(Fit, Span)> {
        let mut found = Vec::new();
        for (callee, cfa, span) in arrived {
            for function in self.code.users(callee, |_| false).functions {
                found.extend(match shore.instruction {
                    Some(instruction) => function.contains(instruction).then(|| (Fit::Exact, span.clone())),
                    None => self
                        .has_run(&function, *cfa)
                        .map(|(fit, run)| (fit, Span { returned: Some(run), ..span.clone() })),
                });
            }
        }
        let best = found.iter().map(|found| found.0).max()?;
        found.retain(|found| found.0 == best);
        let (_, mut span) = found.pop()?;
        found.iter().for_each(|other| span.merge(&other.1));
        // The last function may also have made the call through a pointer.
        let calls_blindly = |last: &LostFrame| {
            let is_same = |call: &Attempt| call.2.frames.last().is_some_and(|it| it.function == last.function);
            arrived.iter().any(|call| call.0 == CalledCode::Unknown && is_same(call))
        };
        span.frames.last_mut().into_iter().for_each(|last| last.has_other_calls |= calls_blindly(last));
        Some((best, span))
    }

    /// Whether the dead part of the stack shows, or at least allows, that `function` has just run with this CFA.
    fn has_run(&self, function: &CallOutline, cfa: Address) -> Option<(Fit, Activation)> {
        if let Some((caller, _)) = self.last_call(function, cfa) {
            return Some((Fit::Exact, caller));
        }
        let is_saved = self.code.pushed_return_slot().or(function.return_slot).is_some();
        let is_traceless =
            function.calls.is_empty() || function.calls.iter().any(|call| self.return_slot_of(&call.callee).is_none());
        (is_saved && is_traceless && function.has_locals)
            .then(|| (Fit::Likely, Activation { instruction: function.body(), cfa }))
    }

    /// Whether calls lead from `callee` to the shore at all, whatever their depths.
    fn reach(&self, callee: &CalledCode, shore: Shore) -> Fit {
        let (mut waiting, mut seen) = (VecDeque::from([callee.clone()]), FxHashSet::default());
        let mut fit = Fit::Impossible;
        while let Some(callee) = waiting.pop_front().filter(|_| seen.len() < MOST_CALLS_TRIED) {
            if !seen.insert(callee.clone()) {
                continue;
            }
            let users = self.code.users(&callee, |_| false);
            for function in &users.functions {
                match shore.instruction {
                    Some(instruction) if function.contains(instruction) => return Fit::Likely,
                    None if function.has_locals => fit = Fit::Possible,
                    _ => {}
                }
                waiting.extend(function.calls.iter().map(|call| call.callee.clone()));
            }
            if users.open {
                fit = Fit::Possible;
            }
        }
        if seen.len() < MOST_CALLS_TRIED { fit } else { Fit::Possible }
    }

    /// The call that `function` made last, if its return address still lies below the frame. Gives both sides of it.
    pub fn last_call(&self, function: &CallOutline, cfa: Address) -> Option<(Activation, Option<Activation>)> {
        function.calls.iter().find_map(|call| {
            let sp = Address(cfa - Address(call.depth?));
            let stored = self.memory.word(self.arch, sp.offset(self.return_slot_of(&call.callee)?.0))?;
            (self.unsigned(stored) == call.returns_to).then(|| {
                let callee = self.code.definitions(&call.callee).first().and_then(|&entry| self.code.outline(entry));
                let caller = Activation { instruction: call.returns_to.offset(-1), cfa };
                (caller, callee.map(|callee| Activation { instruction: callee.body(), cfa: sp }))
            })
        })
    }

    fn return_slot_of(&self, callee: &CalledCode) -> Option<CfaOffset> {
        let saved = || self.code.outline(*self.code.definitions(callee).first()?)?.return_slot;
        self.code.pushed_return_slot().or_else(saved)
    }
}

/// Merges the calls that give the same callee the same CFA.
fn without_repeats(attempts: Vec<Attempt>) -> Vec<Attempt> {
    let (mut distinct, mut positions) = (Vec::<Attempt>::new(), FxHashMap::default());
    for attempt in attempts {
        let position = *positions.entry((attempt.0.clone(), attempt.1)).or_insert(distinct.len());
        match distinct.get_mut(position) {
            Some(first) => first.2.merge(&attempt.2),
            None => distinct.push(attempt),
        }
    }
    distinct
}
