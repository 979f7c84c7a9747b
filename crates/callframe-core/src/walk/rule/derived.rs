//! A rule that `unwind` derives from the code, applied to a real frame.

use super::{Applied, Context, Kept, StepRule};
use crate::base::{Address, Register};
use crate::unwind::{self, Named, StackAddress};
use crate::walk::End;

impl Context<'_> {
    /// No walk knows the length of a scalable vector.
    pub fn address_of(&self, location: StackAddress, cfa: Option<Address>) -> Option<Address> {
        let base = location.register.map_or(cfa, |base| self.registers.get(base.register?).map(Address))?;
        (location.granules == 0).then(|| self.wrap(base.offset(location.offset)))
    }
}

impl StepRule for unwind::UnwindRule {
    fn cfa(&self, frame: Context) -> Result<Address, End> {
        let direct =
            |&(base, offset): &(Named, i64)| Some(Address(frame.registers.get(base.register?)?).offset(offset));
        let indirect = || {
            let (at, addend) = (frame.address_of(self.cfa_indirect?.location, None)?, self.cfa_indirect?.load_and_add);
            addend.map_or(Some(at), |addend| Some(Address(frame.word(at).ok()?).offset(addend)))
        };
        self.cfa.0.iter().find_map(direct).or_else(indirect).map(|cfa| frame.wrap(cfa)).ok_or(End::LostRegister)
    }

    fn apply(&self, frame: Context) -> Result<Applied, End> {
        let cfa = self.cfa(frame)?;
        // A register comes first, since an overrun cannot reach it.
        let find = |name: Named| {
            let held = self.in_register.get(name).and_then(|holder| frame.registers.get(holder.register?));
            held.map(Kept::Value).or_else(|| frame.address_of(self.slot_of(name)?, Some(cfa)).map(Kept::At))
        };
        let kept = self.names().filter_map(|name| Some((name.register?, find(name)?)));
        frame.caller(cfa, Some(find(Named::RETURN_ADDRESS).ok_or(End::LostReturnAddress)?), kept)
    }

    fn relies_on(&self, register: Register) -> bool {
        let base = self.cfa.0.first().map(|base| base.0).or_else(|| self.cfa_indirect?.location.register);
        base.is_some_and(|base| base.register == Some(register))
    }
}
