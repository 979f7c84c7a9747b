//! A faulty path, run again so that each instruction's part in the fault can be told.

use super::{Walker, Witness};
use crate::analysis::{Access, BlockId, Call, EdgeKind, Exit, State, Value};
use crate::base::register::Register;
use crate::base::target::Platform;
use crate::base::units::Address;
use crate::check::subject::Subject;
use crate::image::ImageKind;
use crate::image::Producer;
use crate::isa::effect::{Effect, Flow};

/// One instruction on the path.
pub struct Beat<'a> {
    pub address: Address,
    pub effects: &'a [Effect],
    pub before: State,
    pub after: State,
    pub accesses: Vec<Access>,
    pub call: Option<&'a Call>,
    /// For a branch or a jump through a table, whether the path takes it.
    pub is_taken: Option<bool>,
}

pub struct Story<'a> {
    pub subject: &'a Subject<'a>,
    /// Never empty. The last is where the fault shows.
    pub beats: Vec<Beat<'a>>,
    pub exit: &'a Exit,
}

impl<'a> Story<'a> {
    pub fn of(subject: &'a Subject<'a>, witness: &Witness) -> Option<Self> {
        let (graph, mut machine) = (&subject.analysis.graph, subject.program.machine(subject.analysis));
        let (mut walker, mut beats, mut block) = (Walker::new(&machine), Vec::<Beat>::new(), BlockId::ENTRY);
        for edge in witness.edges.iter().map(Some).chain([None]) {
            let is_skipped = edge.is_some_and(|edge| edge.kind.leaves_from_start());
            let mut sp_at_last = Value::UNKNOWN;
            for moment in subject.moments(block).filter(|_| !is_skipped) {
                let (before, mut accesses) = (walker.state.clone(), Vec::new());
                let mut touch = |access| accesses.push(access);
                moment
                    .effects
                    .iter()
                    .for_each(|effect| machine.apply(&mut walker.state, effect, moment.decoded.address, &mut touch));
                if let Some(call) = moment.call {
                    machine.finish_call(&mut walker.state, moment.decoded, call, &mut touch);
                }
                let forks = matches!(moment.decoded.instruction.flow, Flow::Branch { .. } | Flow::JumpTo(_));
                let is_taken = edge.filter(|_| forks).map(|edge| edge.kind != EdgeKind::Next);
                sp_at_last = machine.sp(&before);
                let (address, effects, after) = (moment.decoded.address, moment.effects, walker.state.clone());
                beats.push(Beat { address, effects, before, after, accesses, call: moment.call, is_taken });
            }
            if let Some(&edge) = edge {
                subject.cross(&mut walker, edge, sp_at_last, true);
                block = edge.to;
            }
        }
        (!beats.is_empty()).then(|| Self { subject, beats, exit: &graph.block(block).exit })
    }

    pub fn last(&self) -> &Beat<'a> {
        &self.beats[self.beats.len() - 1]
    }

    /// `returns`, or `jumps to` and the callee.
    pub fn verb(&self) -> String {
        match self.exit {
            Exit::TailCall(call) => format!("jumps to {}", self.subject.callee_name(call)),
            Exit::Call(call) => format!("calls {}", self.subject.callee_name(call)),
            _ => "returns".into(),
        }
    }

    /// The label of the last instruction: how the path gets there from the beat at `since`, or else `plain`.
    pub fn arrival(&self, since: usize, plain: impl Into<String>) -> String {
        let later = self.beats.get(since..).unwrap_or_default().iter().rev();
        let fork = |is_taken| {
            later.clone().find(|beat| beat.is_taken == Some(is_taken)).map(|beat| self.subject.shown(beat.address))
        };
        let exits = self.subject.blocks.iter().filter(|&&block| {
            matches!(self.subject.analysis.graph.block(block).exit, Exit::Return { .. } | Exit::TailCall(_))
        });
        match (fork(true), fork(false)) {
            (Some(branch), _) => format!("reached through the branch at {branch}"),
            (_, Some(branch)) if exits.count() > 1 => format!("reached when the branch at {branch} is not taken"),
            _ => plain.into(),
        }
    }

    /// Whether the path passes a call in a compiled 32-bit Windows file. Unseen callees there pop any amount, and dead
    /// code follows calls that never return.
    pub fn rests_on_a_guess(&self) -> bool {
        let (program, image) = (self.subject.program, self.subject.program.image());
        program.callees_may_pop()
            && image.target().platform == Platform::Windows
            && image.kind() != ImageKind::Object
            && self.beats.iter().any(|beat| beat.call.is_some())
    }

    /// The store by which compiled code runs over a saved value, past a branch.
    ///
    /// A compiler unrolls a loop beyond the end of its array, for counts that the program never has.
    pub fn compiled_overrun(&self) -> Option<Address> {
        let subject = self.subject;
        let start = subject.analysis.function.address;
        let is_compiled = subject.has_record(start) || subject.program.image().has_mangled_name(start);
        (subject.origin == Producer::Compiler && is_compiled).then_some(())?;
        let is_kept = |value: Value| {
            value == Value::RETURN_ADDRESS
                || value.as_entry().is_some_and(|it| subject.convention.preserved.contains(it))
        };
        let overruns = |beat: &&Beat| {
            let sp = beat.before.get(subject.roles.stack_pointer);
            beat.call.is_none()
                && beat.after.get(subject.roles.stack_pointer) == sp
                && beat.accesses.iter().any(|access| access.is_store && !is_kept(access.value))
                && beat.before.slots().any(|slot| is_kept(slot.value) && beat.after.read(slot.at) != slot.value)
        };
        self.beats.iter().skip_while(|beat| beat.is_taken.is_none()).find(overruns).map(|beat| beat.address)
    }

    /// The call or tail call by which `register` last loses its entry value, unless the function's own code does that.
    pub fn culprit(&self, register: Register) -> Option<&'a Call> {
        match (self.last_end_of(|state| state.get(register) == Value::entry(register)), self.exit) {
            (Some(at), _) => self.beats[at].call,
            (None, Exit::TailCall(call)) => Some(call),
            (None, _) => None,
        }
    }

    /// The last beat that ends `holds`, which is true before it and false after.
    pub fn last_end_of(&self, holds: impl Fn(&State) -> bool) -> Option<usize> {
        self.beats.iter().rposition(|beat| holds(&beat.before) && !holds(&beat.after))
    }

    /// Whether `value` went somewhere that the analysis does not follow, from where it may have come back.
    pub fn loses_track_of(&self, value: Value) -> bool {
        self.beats.iter().any(|beat| {
            let holds = |register| beat.before.get(register) == value;
            beat.effects.iter().any(|effect| match *effect {
                Effect::Store { value: crate::isa::effect::Operand::Register(from), .. } if holds(from) => {
                    !beat.accesses.iter().any(|access| access.register == Some(from) && !access.indexed)
                }
                Effect::Store { extent: crate::isa::effect::Extent::Unbounded, .. } => {
                    value.as_entry().is_some_and(|register| !register.is_general())
                }
                _ => false,
            })
        })
    }
}
