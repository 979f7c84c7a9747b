//! Whether a return address follows a call that could have led to a given function.

use std::collections::VecDeque;
use std::rc::Rc;

use super::code::{Callee, Code, Outline, Region};
use super::step::Stepper;
use crate::base::target::Arch;
use crate::base::units::Address;

/// Past this many functions, a chain of tail calls is taken to lead anywhere.
const MOST_TAIL_CALLEES: usize = 32;

/// What ties a return address to the frame below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Link {
    /// The call goes to that function, or to one that jumps to it.
    Proven,
    /// The call, or a jump after it, goes through a pointer or out of sight.
    Possible,
    /// The kernel made the call, to run a signal handler.
    Signal,
    /// The address is in code that cannot be read.
    Unchecked,
    /// The call goes to another function.
    Elsewhere,
    /// The address is in code, but no call ends there.
    NoCall,
    NotCode,
}

/// The functions that can run in the frame that one call makes: the callee, and those that it jumps to.
pub(super) struct Tenants {
    pub functions: Vec<Rc<Outline>>,
    /// Whether there may be others.
    pub open: bool,
}

impl Code<'_> {
    /// The tenants of a call, as far as the first for which `enough` holds.
    pub fn tenants(&self, callee: &Callee, enough: impl Fn(&Outline) -> bool) -> Tenants {
        let mut tenants = Tenants { functions: Vec::new(), open: false };
        let mut waiting = VecDeque::from([callee.clone()]);
        while let Some(callee) = waiting.pop_front() {
            // The loader may have bound an import to another definition than the ones in sight.
            tenants.open |= !matches!(callee, Callee::At(_));
            for entry in self.definitions(&callee) {
                match self.outline(entry) {
                    Some(outline) if tenants.functions.iter().any(|known| Rc::ptr_eq(known, &outline)) => {}
                    Some(outline) if tenants.functions.len() < MOST_TAIL_CALLEES => {
                        tenants.open |= !outline.is_complete;
                        waiting.extend(outline.jumps.iter().cloned());
                        tenants.functions.push(outline.clone());
                        if enough(&outline) {
                            return tenants;
                        }
                    }
                    _ => tenants.open = true,
                }
            }
        }
        tenants
    }
}

impl Stepper<'_, '_> {
    /// Judges `return_address` as that of the frame which is at `instruction`.
    pub fn link(&self, return_address: Address, instruction: Address) -> Link {
        self.code.links.get((return_address, instruction), || self.judge(return_address, instruction))
    }

    /// An i386 system call is a call to a stub in the vDSO, though the analysis takes it as one instruction.
    fn is_system_call_by_stub(&self, return_address: Address, instruction: Address) -> bool {
        let (caller, stub) =
            (self.code.outline_holding(return_address.offset(-1)), self.code.outline_holding(instruction));
        self.arch == Arch::I386
            && caller.is_some_and(|caller| caller.system_calls.contains(&return_address))
            && stub.is_none_or(|stub| stub.calls.is_empty() && !stub.system_calls.is_empty())
    }

    fn judge(&self, return_address: Address, instruction: Address) -> Link {
        let region = self.region(return_address.offset(-1));
        if self.is_signal_return(return_address) {
            return Link::Signal;
        }
        let callee = match region {
            Region::NotCode => return Link::NotCode,
            Region::Foreign => return Link::Unchecked,
            Region::Known => match self.code.call_before(return_address) {
                Some(callee) => callee,
                None if self.is_system_call_by_stub(return_address, instruction) => return Link::Proven,
                None => return Link::NoCall,
            },
        };
        // The module of the frame below must be open before its exports are looked in.
        self.code.region(instruction);
        let tenants = self.code.tenants(&callee, |function| function.contains(instruction));
        if callee == Callee::At(instruction) || tenants.functions.iter().any(|function| function.contains(instruction))
        {
            Link::Proven
        } else if tenants.open {
            Link::Possible
        } else {
            Link::Elsewhere
        }
    }
}
