//! Whether a call that is out of sight is sure to come back.
//!
//! A compiler may put another path's code straight after a call that never returns. If both have the same sp, the
//! function itself does not show it, and registers would seem to be used across the call.

use super::report::Doubt;
use super::subject::{Site, Subject};
use crate::abi::convention::Cleanup;
use crate::analysis::{ComesBack, Edge, EdgeKind, Sight, known};
use crate::image::{CfaRule, Kind};
use crate::target::Platform;
use crate::units::Address;

/// Words in the names of functions that commonly never return.
const LAST_WORDS: [&str; 14] = [
    "abort",
    "fatal",
    "panic",
    "die",
    "fail",
    "throw",
    "raise",
    "assert",
    "error",
    "exit",
    "unreachable",
    "terminate",
    "bug",
    "oom",
];

impl Subject<'_> {
    /// The calls that are taken never to return only because sp would be wrong if they did. A compiler means that, but
    /// in assembly it is as likely that the clean-up was forgotten.
    pub fn doubtful_dead_ends(&self) -> impl Iterator<Item = Doubt> {
        let is_doubtful = |site: &Site| {
            site.call.comes_back == ComesBack::Contradicted
                && self.may_be_assembly(site.address)
                && !self.callee_symbol(site.call).is_some_and(|symbol| says_last_word(&crate::image::demangle(symbol)))
        };
        self.sites().filter(is_doubtful).map(|site| Doubt {
            address: site.address,
            reason: format!(
                "if {} returns, {} is wrong; if it never does, declare that",
                self.callee_name(site.call),
                self.sp_name()
            ),
        })
    }

    /// The calls that balance the stack only if an unseen callee pops its arguments, where the convention has it not.
    pub fn doubtful_pops(&self) -> impl Iterator<Item = Doubt> {
        let is_doubtful = |site: &Site| {
            let callee = &site.call.callee;
            let convention = callee.address.map_or(self.convention, |address| self.program.convention_at(address));
            // One word may be the address of a result.
            callee.pops.is_none()
                && i64::from(site.call.popped) > self.word
                && convention.cleanup != Cleanup::Callee
                && self.program.image().target().platform == Platform::Linux
                && self.may_be_assembly(site.address)
        };
        self.sites().filter(is_doubtful).map(|site| Doubt {
            address: site.address,
            reason: format!(
                "the stack balances only if {} pops {} bytes; check its file too, or declare its convention",
                self.callee_name(site.call),
                site.call.popped
            ),
        })
    }

    /// A call whose unseen callee pops another amount by the unwind table than by the code around it.
    pub fn disputed_pop(&self) -> Option<Address> {
        let (image, sp) = (self.program.image(), self.program.isa().dwarf_number(self.roles.stack_pointer));
        let mut guessed = self.sites().filter(|site| !site.is_tail && site.call.callee.pops.is_none()).peekable();
        let rows = image.unwind_rows(image.unwind_range_at(guessed.peek()?.address)?).ok()?;
        let depth = |address: Address| match rows.iter().find(|row| row.range.contains(&address))?.cfa {
            CfaRule::Register { register, offset } if Some(register) == sp => Some(offset),
            _ => None,
        };
        let is_disputed = |site: &Site| {
            let popped =
                self.analysis.graph.last(site.block).and_then(|call| Some(depth(call.address)? - depth(call.end())?));
            site.call.comes_back == ComesBack::Yes && popped.is_some_and(|popped| popped != i64::from(site.call.popped))
        };
        // A callee in sight that the table is wrong about is the real cause, and the guess only made up for it.
        let is_real =
            self.sites().any(|site| !site.is_tail && site.call.callee.sight == Sight::Linked && is_disputed(&site));
        guessed.find(is_disputed).filter(|_| !is_real).map(|site| site.address)
    }

    /// Whether the file is linked, a compiler has signed it, or the function's name is mangled.
    pub fn is_mostly_compiled(&self) -> bool {
        let (image, symbol) = (self.program.image(), self.program.symbol_at(self.analysis.function.address));
        image.kind() != Kind::Object
            || image.has_debug_section(".comment")
            || symbol.is_some_and(|symbol| crate::image::demangle(symbol) != symbol)
    }

    /// Whether the code is in an object file and lacks the unwind record that a compiler would give it.
    pub fn may_be_assembly(&self, address: Address) -> bool {
        let image = self.program.image();
        image.kind() == Kind::Object
            && image.target().platform != Platform::LinuxKernel
            && image.unwind_range_at(address).is_none()
    }

    /// Whether the edge follows a call in compiled code that may never return.
    pub fn may_be_no_way_back(&self, edge: &Edge) -> bool {
        let site = self.site(edge.from).filter(|_| edge.kind == EdgeKind::AfterCall && self.is_mostly_compiled());
        site.is_some_and(|site| site.call.callee.helper.is_none() && !self.surely_comes_back(site))
    }

    pub fn surely_comes_back(&self, site: Site) -> bool {
        let (graph, callee) = (&self.analysis.graph, &site.call.callee);
        let is_last_word = |symbol| !known::is_ordinary(symbol) && says_last_word(&crate::image::demangle(symbol));
        if self.is_mostly_compiled() && self.callee_symbol(site.call).is_some_and(is_last_word) {
            return false;
        }
        let runs_into_other_path = |site: Site| {
            let Some(mut next) =
                graph.outgoing(site.block).find(|edge| edge.kind == EdgeKind::AfterCall).map(|edge| edge.to)
            else {
                return true;
            };
            if graph.instructions(next).iter().all(|decoded| decoded.instruction.is_padding) {
                next = graph.outgoing(next).next().map_or(next, |edge| edge.to);
            }
            graph.incoming(next).nth(1).is_some()
        };
        let is_compiled =
            self.is_mostly_compiled() || (callee.address.is_none() && !self.may_be_assembly(site.address));
        if is_compiled && runs_into_other_path(site) {
            return self.callee_symbol(site.call).is_some_and(known::is_ordinary) || callee.sight.is_in_image();
        }
        let Some(symbol) = self.callee_symbol(site.call).filter(|_| runs_into_other_path(site)) else { return true };
        let is_seen_to_return = || self.link.definition(self.unit, callee).is_some();
        let returns_elsewhere = || {
            self.sites().any(|other| {
                other.call.callee.address == callee.address && !other.is_tail && !runs_into_other_path(other)
            })
        };
        let is_plausible = || !says_last_word(&crate::image::demangle(symbol));
        known::is_ordinary(symbol) || is_seen_to_return() || returns_elsewhere() || is_plausible()
    }
}

fn says_last_word(name: &str) -> bool {
    let name = name.split('(').next().unwrap_or(name).to_lowercase();
    LAST_WORDS
        .iter()
        .any(|word| if word.len() > 3 { name.contains(word) } else { name.split(['_', ':']).any(|part| part == *word) })
}
