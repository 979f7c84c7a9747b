//! The analysis's state at one instruction, as a rule.
//!
//! The state gives stack addresses as offsets from anchors: the CFA, and sp after a realignment or an `alloca`. A real
//! register or slot that holds such an address fixes its anchor, and with it every other address on that anchor.

use super::{Applied, Context, Kept, Rule};
use crate::analysis::{AnchorId, KnownSlot, State, Value};
use crate::base::register::Register;
use crate::base::units::Address;
use crate::isa::{Link, Roles};
use crate::walk::End;

pub(in crate::walk) struct StateRule {
    /// The registers that hold stack addresses. sp comes first, because nothing can overwrite it.
    bases: Vec<(Register, Value)>,
    /// The slots that hold an address on another anchor than their own.
    links: Vec<KnownSlot>,
    /// A function that never returns need not keep it.
    return_address: Option<Keepers>,
    registers: Vec<(Register, Keepers)>,
}

/// Where a value is.
#[derive(Clone, Copy)]
struct Keepers {
    register: Option<Register>,
    slot: Option<Value>,
}

/// The real address of each anchor that is known.
pub(in crate::walk) struct Anchors(Vec<(AnchorId, Address)>);

impl Anchors {
    pub fn address_of(&self, value: Value) -> Option<Address> {
        let anchor = value.anchor()?;
        self.0.iter().find(|known| known.0 == anchor).map(|known| known.1.offset(value.offset()))
    }

    fn learn(&mut self, value: Value, address: u64) {
        if let Some(anchor) = value.anchor().filter(|_| self.address_of(value).is_none()) {
            self.0.push((anchor, Address(address).offset(-value.offset())));
        }
    }
}

impl StateRule {
    pub fn new(state: &State, roles: &Roles) -> Self {
        let keepers = |value| {
            let keepers = Keepers { register: state.register_holding(value), slot: state.slot_holding(value) };
            (keepers.register.is_some() || keepers.slot.is_some()).then_some(keepers)
        };
        let general = roles.general();
        let bases = [roles.stack_pointer, roles.frame_pointer].into_iter().chain(general.clone());
        let restored = general.filter(|&it| it != roles.stack_pointer && roles.link != Link::Register(it));
        Self {
            bases: bases.map(|register| (register, state.get(register))).filter(|base| base.1.is_stack()).collect(),
            links: state.slots().filter(|slot| slot.value.is_stack() && !slot.value.has_base_of(slot.at)).collect(),
            return_address: keepers(Value::RETURN_ADDRESS),
            registers: restored.filter_map(|register| Some((register, keepers(Value::entry(register))?))).collect(),
        }
    }

    /// The registers that hold stack addresses, with those addresses.
    pub fn bases(&self) -> &[(Register, Value)] {
        &self.bases
    }

    /// The slot in which each of the caller's registers is saved.
    pub fn saves(&self) -> impl Iterator<Item = (Register, Value)> {
        self.registers.iter().filter_map(|(register, keepers)| Some((*register, keepers.slot?)))
    }

    pub fn anchors(&self, frame: Context, cfa: Option<Address>) -> Anchors {
        let mut anchors = Anchors(cfa.map(|cfa| (AnchorId::CFA, cfa)).into_iter().collect());
        for &(register, value) in &self.bases {
            frame.registers.get(register).into_iter().for_each(|address| anchors.learn(value, address));
        }
        // The newest slots are the deepest, and lead to the older ones.
        for slot in self.links.iter().rev() {
            if let Some(Ok(address)) = anchors.address_of(slot.at).map(|at| frame.word(frame.wrap(at))) {
                anchors.learn(slot.value, address);
            }
        }
        anchors
    }
}

impl Keepers {
    /// A register is preferred, since a slot may be dead once it has been popped.
    fn find(self, frame: Context, anchors: &Anchors) -> Option<Kept> {
        let in_register = self.register.and_then(|register| frame.registers.get(register)).map(Kept::Value);
        in_register.or_else(|| Some(Kept::At(frame.wrap(anchors.address_of(self.slot?)?))))
    }
}

const CFA: Value = Value::stack(AnchorId::CFA, 0);

impl Rule for StateRule {
    fn cfa(&self, frame: Context) -> Result<Address, End> {
        self.anchors(frame, None).address_of(CFA).map(|cfa| frame.wrap(cfa)).ok_or(End::LostRegister)
    }

    fn apply(&self, frame: Context) -> Result<Applied, End> {
        let anchors = self.anchors(frame, None);
        let cfa = frame.wrap(anchors.address_of(CFA).ok_or(End::LostRegister)?);
        let return_address =
            self.return_address.and_then(|keepers| keepers.find(frame, &anchors)).ok_or(End::LostReturnAddress)?;
        let kept =
            self.registers.iter().filter_map(|(register, keepers)| Some((*register, keepers.find(frame, &anchors)?)));
        frame.caller(cfa, Some(return_address), kept)
    }

    fn relies_on(&self, register: Register) -> bool {
        let first_on = |anchor: Value| self.bases.iter().find(|base| base.1.has_base_of(anchor)).map(|base| base.0);
        let through_slot =
            || self.links.iter().find(|slot| slot.value.has_base_of(CFA)).and_then(|slot| first_on(slot.at));
        first_on(CFA).or_else(through_slot) == Some(register)
    }
}
