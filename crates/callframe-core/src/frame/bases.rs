//! Gives values to the bases that debug information counts from.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::Drawn;
use super::evidence::{Evidence, Touch};
use super::ranges::Ranges;
use crate::analysis::{AnchorKind, BaseKind, State, Value};
use crate::base::{Address, CfaOffset, Register};
use crate::debuginfo::{Base, Location, Pointer, Storage};

pub struct Bases<'a> {
    subject: &'a Drawn<'a>,
    evidence: &'a Evidence,
    resting_sp: Option<Value>,
    states: RefCell<FxHashMap<Address, Option<State>>>,
}

impl<'a> Bases<'a> {
    /// `taken` holds the bytes that no variable can have.
    pub fn new(subject: &'a Drawn, evidence: &'a Evidence, outgoing: &[&Touch], taken: &Ranges) -> Self {
        let resting_sp = resting_sp(subject, evidence, outgoing, taken);
        Self { subject, evidence, resting_sp, states: RefCell::default() }
    }

    /// The stack address that `pointer` means, in a location that starts to hold at `from`.
    pub fn resolve(&self, pointer: Pointer, from: Option<Address>) -> Option<Value> {
        let base = match (pointer.base, from) {
            (Base::Cfa, _) => Value::at_cfa(CfaOffset(0)),
            (Base::AlignedStack, _) => self.aligned_stack(),
            (Base::Register(register), Some(from)) => self.register_at(register, from)?,
            (Base::Register(register) | Base::FrameRegister(register), _) => self.resting(register)?,
        };
        Some(base.trusted().plus(pointer.offset)).filter(|at| at.is_stack())
    }

    fn register_at(&self, register: Register, address: Address) -> Option<Value> {
        let mut states = self.states.borrow_mut();
        let state =
            states.entry(address).or_insert_with(|| self.subject.program.state_at(self.subject.analysis, address));
        Some(state.as_ref()?.get(register))
    }

    fn resting(&self, register: Register) -> Option<Value> {
        if register == self.subject.roles.stack_pointer {
            return self.resting_sp;
        }
        let held = self.evidence.held.iter().filter(|((holder, _), _)| *holder == register);
        // A scratch register points at different things in turn.
        let is_base = self.subject.analysis.convention.preserved.contains(register);
        held.max_by_key(|&(&(_, at), &count)| (count, at)).map(|(&(_, at), _)| at).filter(|_| is_base)
    }

    fn aligned_stack(&self) -> Value {
        let taken = self.evidence.sp_anchors();
        let mut anchors = self.subject.analysis.terms.anchors();
        let aligned =
            anchors.find(|(id, anchor)| taken.contains(id) && matches!(anchor.kind, AnchorKind::Aligned { .. }));
        aligned.map_or(State::entry_sp(self.subject.roles), |(id, _)| Value::stack(id, 0))
    }
}

/// sp in the body of the function, apart from what is pushed for a call.
fn resting_sp(subject: &Drawn, evidence: &Evidence, outgoing: &[&Touch], taken: &Ranges) -> Option<Value> {
    let depth = |sp: &&Value| subject.analysis.position(**sp).map(|at| at.offset);
    let is_fixed = |sp: &&Value| {
        let is_probe = sp.anchor().is_some_and(|anchor| subject.analysis.terms.is_probe(anchor));
        !is_probe && subject.is_in_fixed_part(sp.plus(-sp.offset())) && depth(sp).is_some()
    };
    let deepest = *evidence.sp_values.iter().filter(is_fixed).min_by_key(depth)?;
    if !outgoing.iter().any(|store| store.moves_sp) {
        return Some(deepest);
    }
    // The pushes for one call have no branch between them, but one may come before the prologue.
    let at_branches = evidence.sp_at_branches.iter().filter(is_fixed).min_by_key(depth);
    let is_below_saves = |sp: &&Value| depth(sp).is_some_and(|at| !taken.overlaps(&(i64::MIN..at.0 + 1)));
    at_branches.filter(is_below_saves).copied().or_else(|| best_fit(subject, evidence, outgoing, taken, deepest))
}

/// The sp that makes the variables lie where the code uses the frame. sp need never have that value, since the
/// prologue's adjustment may be merged with the first call's.
fn best_fit(subject: &Drawn, evidence: &Evidence, outgoing: &[&Touch], taken: &Ranges, floor: Value) -> Option<Value> {
    const MOST_PUSHED_WORDS: i64 = 512;
    let on_sp = |location: &Location| match location.storage {
        Storage::Memory(Pointer { base: Base::FrameRegister(base) | Base::Register(base), offset }) => {
            (base == subject.roles.stack_pointer).then_some(offset)
        }
        _ => None,
    };
    let variables = subject.source?.variables.iter();
    let sized = variables.flat_map(|it| it.locations.iter().filter_map(on_sp).map(|offset| (offset, it.ty.size)));
    let wanted: FxHashSet<_> = sized.collect();
    let pushed: Ranges = outgoing.iter().map(|store| store.bytes()).collect();
    let pointed_at: FxHashSet<i64> = evidence.pointers.iter().map(|pointer| pointer.position.offset.0).collect();
    let touched: FxHashSet<(i64, u64)> = evidence.touches.iter().map(|it| (it.position.offset.0, it.size)).collect();

    let bottom = subject.analysis.position(floor).filter(|at| at.base_kind != BaseKind::Dynamic)?.offset.0;
    let fit = |rise: i64| -> i64 {
        let score = |&(offset, size): &(i64, Option<crate::base::ByteSize>)| {
            let (start, size) = ((bottom + rise).saturating_add(offset), size.map_or(1, |size| size.0));
            let bytes = start..start.saturating_add_unsigned(size);
            match () {
                () if taken.overlaps(&bytes) || pushed.overlaps(&bytes) => -4,
                () => 2 * i64::from(pointed_at.contains(&start)) + i64::from(touched.contains(&(start, size))),
            }
        };
        wanted.iter().map(score).sum()
    };
    let rises = (0..MOST_PUSHED_WORDS).map(|words| words * subject.word as i64).take_while(|rise| bottom + rise < 0);
    let is_seen = |rise: i64| evidence.sp_values.contains(&floor.plus(rise));
    let best = rises.max_by_key(|&rise| (fit(rise), is_seen(rise), -rise))?;
    (fit(best) > 0).then(|| floor.plus(best))
}
