//! Where a function goes on after one of its `catch` funclets, in the two formats of Microsoft's 64-bit C++ runtime.
//!
//! Code is divided into numbered states, and a `try` block is a run of states. A funclet is called with the stack
//! intact and returns an address in its parent. To the parent, that address is a landing pad.

use std::ops::RangeInclusive;

use super::{CallSite, Handlers, format};
use crate::base::Address;
use crate::base::bytes::{signed, unsigned};
use crate::image::Image;

/// The most entries that are read for one function, over all its tables.
const MOST_ENTRIES: u64 = 1 << 16;

/// The states of a `try` block, and one address at which the function goes on after it has caught something.
type Continuation = (RangeInclusive<i64>, Address);
/// The address at which each state begins.
type States = Vec<(Address, i64)>;

struct CatchReader<'a> {
    image: &'a Image,
    at: Address,
    entries_left: u64,
    funclets: Vec<Address>,
}

/// Reads the `FuncInfo` at `info`, for the function at `function`.
pub fn handlers(image: &Image, info: Address, function: Address) -> Option<Handlers> {
    let mut reader = CatchReader { image, at: info, entries_left: MOST_ENTRIES, funclets: Vec::new() };
    let is_version_3 = matches!(image.unsigned_at(info, 4)? & 0x1fff_ffff, 0x1993_0520..=0x1993_0522);
    let (continuations, states) = if is_version_3 { reader.version_3()? } else { reader.version_4(function)? };
    reader.count(continuations.len() as u64 * states.len() as u64 / 16)?;
    let mut sites = Vec::new();
    for (index, &(start, state)) in states.iter().enumerate() {
        let end = states.get(index + 1).map(|next| next.0).or(image.unwind_range_at(start).map(|at| at.range.end));
        let lag = format(image)?.state_lag;
        let range = start.offset(-lag)..end.unwrap_or(start).offset(-lag);
        let caught = continuations.iter().filter(|(states, _)| states.contains(&state));
        sites.extend(caught.map(|&(_, landing_pad)| CallSite { range: range.clone(), landing_pad }));
    }
    Some(Handlers { sites, funclets: reader.funclets })
}

impl CatchReader<'_> {
    fn fixed(&mut self, size: u8) -> Option<i64> {
        let value = signed(self.image.bytes_at(self.at)?, 0, size);
        self.at = self.at + size.into();
        value
    }

    fn address(&mut self) -> Option<Address> {
        Some(self.image.base.offset(self.fixed(4)?))
    }

    /// A number of 1 to 5 bytes. The ones at the low end of its first byte count those that follow.
    fn packed(&mut self) -> Option<i64> {
        let bytes = self.image.bytes_at(self.at)?;
        let size = bytes.first()?.trailing_ones().min(4) as u8 + 1;
        self.at = self.at + size.into();
        Some((unsigned(bytes, 0, size)? >> if size == 5 { 8 } else { size }) as i64)
    }

    fn count(&mut self, count: u64) -> Option<u64> {
        self.entries_left = self.entries_left.checked_sub(count)?;
        Some(count)
    }

    /// Reads a table elsewhere, and comes back. Version 4 starts a table with its `count`.
    fn table<T>(&mut self, at: Address, count: Option<i64>, entry: impl Fn(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let back = std::mem::replace(&mut self.at, at);
        let count = count.or_else(|| self.packed())?;
        let entries = (0..self.count(count as u64)?).map(|_| entry(self)).collect();
        self.at = back;
        entries
    }

    fn version_3(&mut self) -> Option<(Vec<Continuation>, States)> {
        // Past the magic number, the number of states and the map of destructors.
        self.at = self.at + 12;
        let (try_count, tries, state_count, states) =
            (self.fixed(4)?, self.address()?, self.fixed(4)?, self.address()?);
        let tries = self.table(tries, Some(try_count), |this| {
            let (states, _, count, handlers) =
                (this.fixed(4)?..=this.fixed(4)?, this.fixed(4)?, this.fixed(4)?, this.address()?);
            let handlers = this.table(handlers, Some(count), |this| {
                this.at = this.at + 12;
                let (funclet, _frame) = (this.address()?, this.fixed(4)?);
                this.funclets.push(funclet);
                this.results_of(funclet)
            })?;
            Some(handlers.concat().into_iter().map(|at| (states.clone(), at)).collect::<Vec<_>>())
        })?;
        Some((tries.concat(), self.table(states, Some(state_count), |this| Some((this.address()?, this.fixed(4)?)))?))
    }

    fn version_4(&mut self, function: Address) -> Option<(Vec<Continuation>, States)> {
        const SEPARATED: i64 = 2;
        const OPTIMISER_FLAGS: i64 = 4;
        const DESTRUCTORS: i64 = 8;
        const TRY_BLOCKS: i64 = 16;
        let header = self.fixed(1).filter(|header| header & (SEPARATED | TRY_BLOCKS) == TRY_BLOCKS)?;
        if header & OPTIMISER_FLAGS != 0 {
            self.packed()?;
        }
        if header & DESTRUCTORS != 0 {
            self.address()?;
        }
        let (tries, states) = (self.address()?, self.address()?);
        let tries = self.table(tries, None, |this| {
            let (states, _, handlers) = (this.packed()?..=this.packed()?, this.packed()?, this.address()?);
            let handlers = this.table(handlers, None, |this| this.handler_4(function))?;
            Some(handlers.concat().into_iter().map(|at| (states.clone(), at)).collect::<Vec<_>>())
        })?;
        let steps = self.table(states, None, |this| Some((this.packed()?, this.packed()? - 1)))?;
        let states = steps.into_iter().scan(function, |at, (distance, state)| {
            *at = at.offset(distance);
            Some((*at, state))
        });
        Some((tries.concat(), states.collect()))
    }

    fn handler_4(&mut self, function: Address) -> Option<Vec<Address>> {
        let header = self.fixed(1)?;
        // Its qualifiers, its type and the place of its object are each there only if a bit says so.
        for bit in (0..3).filter(|bit| header >> bit & 1 == 1) {
            if bit == 1 { self.fixed(4) } else { self.packed() }?;
        }
        let funclet = self.address()?;
        self.image.unwind_range_at(funclet).filter(|at| at.range.start == funclet)?;
        self.funclets.push(funclet);
        match (header >> 4 & 3, header & 8 != 0) {
            (0, _) => self.results_of(funclet),
            (count, true) => (0..count).map(|_| self.address()).collect(),
            (count, false) => (0..count).map(|_| Some(function.offset(self.packed()?))).collect(),
        }
    }

    /// The addresses of code that a funclet returns, other than its own.
    fn results_of(&mut self, funclet: Address) -> Option<Vec<Address>> {
        let range = &self.image.unwind_range_at(funclet)?.range;
        let code = self.image.bytes_at(funclet)?.get(..(range.end - funclet) as usize)?;
        self.count(code.len() as u64 / 256)?;
        let results = (format(self.image)?.funclet_results)(code, funclet).into_iter();
        let is_inside_code =
            |at: &Address| self.image.unwind_range_at(*at).is_some_and(|outer| outer.range.start != *at);
        Some(results.filter(|at| !range.contains(at)).filter(is_inside_code).collect())
    }
}
