//! Where sp is, and how it got there.

use crate::analysis::{AnchorKind, Call, Value, known};
use crate::base::Address;
use crate::check::{Contract, Subject};

impl Subject<'_> {
    /// The bytes by which `sp` is past a multiple of `alignment`, if the function was entered as it should be.
    pub fn misalignment(&self, sp: Value, alignment: u64) -> Option<i64> {
        let mut offset = sp.offset();
        match &self.analysis.terms.anchor(sp.anchor()?).kind {
            AnchorKind::Cfa if self.contract == Contract::ProcessEntry => {
                offset += i64::from(self.roles.pushed_by_call())
            }
            AnchorKind::Cfa => {}
            AnchorKind::Aligned { alignment: made, .. } if *made >= alignment => {}
            AnchorKind::Scaled { from, units } if units % 8 == 0 => {
                offset += self.misalignment(Value::stack(*from, 0), alignment)?;
            }
            _ => return None,
        }
        Some(offset.rem_euclid(alignment.max(1) as i64))
    }

    /// Whether the callee is one that compilers call without regard to alignment.
    pub fn is_exempt_from_alignment(&self, call: &Call) -> bool {
        self.callee_symbol(call).is_some_and(known::needs_no_alignment)
    }

    /// The nearest instruction before `address` that gives sp the value `sp`.
    pub fn last_move_before(&self, address: Address, sp: Value) -> Option<Address> {
        let before = self.all_facts().take_while(|facts| facts.decoded.address != address);
        Some(before.filter(|facts| facts.sp_after == sp && facts.sp_before != sp).last()?.decoded.address)
    }

    pub fn sets_sp_from_a_register(&self) -> bool {
        let sp = self.roles.stack_pointer;
        self.effects().any(|(_, effect)| effect.written() == Some(sp) && effect.read().any(|register| register != sp))
    }
}
