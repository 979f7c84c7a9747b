//! The frame after each instruction that changes it, from the caller's arguments to the return.

mod filled;
mod sentence;

use schemars::JsonSchema;
use serde::Serialize;

use super::evidence::Evidence;
use super::model::{Frame, SlotBase, SlotKind};
use super::{Drawn, saves};
use crate::analysis::{Analysis, Exit, Program, ReplayStep, State, Value};
use crate::base::{Address, CfaOffset};
use crate::debuginfo::DebugInfo;
use crate::isa::Link;
use filled::{SlotSet, Writes};
use sentence::Narrator;

/// Steps past this many are counted, and not kept.
pub const MOST_STEPS: usize = 1000;

/// How a frame is built and taken down.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Steps {
    /// In the order of the code.
    pub steps: Vec<FrameStep>,
    /// How many more there are past the limit.
    pub steps_left_out: usize,
}

/// The frame after one instruction. For a call, it is the frame as the callee starts.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct FrameStep {
    /// Null for what the caller does.
    pub address: Option<Address>,
    pub instruction: Option<String>,
    /// The source line.
    pub line: Option<u32>,
    /// What happened, in plain words.
    pub sentence: String,
    /// Whether the step before lies on another path through the function.
    pub starts_path: bool,
    /// The offset that sp points at, if it is known.
    pub sp: Option<CfaOffset>,
    pub sp_base: Option<SlotBase>,
    /// The offset that the frame pointer points at, while it is one.
    pub frame_pointer: Option<CfaOffset>,
    /// Whether sp points at a return address that this instruction has pushed for a callee.
    pub pushes_return_address: bool,
    /// The slots that this instruction writes or restores, as indexes into the frame's.
    pub changed: Vec<usize>,
    /// The slots that may have been written so far.
    pub filled: Vec<usize>,
}

impl Steps {
    /// `frame` is that of the same analysis.
    pub fn of(program: &Program, analysis: &Analysis, frame: &Frame, debug: Option<&DebugInfo>) -> Self {
        let subject = Drawn::new(program, analysis, frame.source.as_deref());
        let evidence = Evidence::gather(&subject);
        let writes = Writes::new(&subject, &evidence, frame);
        let frame_pointer = saves::frame_pointer(&subject, &evidence);
        let narrator = Narrator { subject: &subject, frame, writes: &writes, frame_pointer };
        let mut recorder = StepRecorder { narrator, debug, told: Self { steps: Vec::new(), steps_left_out: 0 } };
        recorder.record_call(&writes.given);

        let mut last_told = None;
        for block in analysis.blocks() {
            let mut filled = writes.before(block);
            program.replay_blocks(analysis, [block], |step| {
                let starts_path =
                    || last_told.is_some_and(|from| analysis.graph.reachable(from, |_| true).all(|to| to != block));
                if recorder.record(step, &mut filled, starts_path) {
                    last_told = Some(block);
                }
            });
        }
        recorder.told
    }
}

struct StepRecorder<'a> {
    narrator: Narrator<'a>,
    debug: Option<&'a DebugInfo>,
    told: Steps,
}

impl StepRecorder<'_> {
    fn step_at(&self, sp: Value, sentence: String, filled: &SlotSet) -> FrameStep {
        let (sp, sp_base) =
            self.narrator.subject.analysis.position(sp).map(|at| (at.offset, at.base_kind.into())).unzip();
        FrameStep { sentence, sp, sp_base, filled: filled.iter().collect(), ..FrameStep::default() }
    }

    /// The two steps that the caller takes.
    fn record_call(&mut self, given: &SlotSet) {
        let Narrator { subject, frame, .. } = self.narrator;
        let of_kind = |kind| given.iter().filter(|&index| frame.slots[index].kind == kind).collect();
        let mut before = self.step_at(Value::at_cfa(CfaOffset(0)), self.narrator.before_call(), given);
        before.changed = of_kind(SlotKind::IncomingArgument);
        before.filled.retain(|&index| frame.slots[index].offset.0 >= 0);
        let mut call = self.step_at(State::entry_sp(subject.roles), self.narrator.entry(), given);
        call.changed = of_kind(SlotKind::ReturnAddress);
        self.told.steps.extend([before, call]);
    }

    /// Says whether the instruction made a step.
    fn record(&mut self, step: &ReplayStep, filled: &mut SlotSet, starts_path: impl Fn() -> bool) -> bool {
        let Narrator { subject, writes, frame_pointer, .. } = self.narrator;
        let told = self.narrator.tell(step, filled);
        let site = step.decoded.address;
        writes.fill(site, filled);
        let Some((sentence, changed)) = told else { return false };
        if self.told.steps.len() == MOST_STEPS {
            self.told.steps_left_out += 1;
            return false;
        }
        let calls = matches!(step.exit, Exit::Call(call) if call.callee.helper.is_none());
        let pushes_return_address = calls && subject.roles.link == Link::Stack;
        let state = if calls { step.before } else { step.after };
        let sp = state.get(subject.roles.stack_pointer).plus(-(subject.word as i64) * i64::from(pushes_return_address));
        let frame_pointer = frame_pointer.filter(|&at| state.get(subject.roles.frame_pointer).trusted() == at);
        self.told.steps.push(FrameStep {
            address: Some(subject.program.image().place(site).address),
            instruction: subject.program.disassemble(site),
            line: self.debug.and_then(|debug| debug.frames_at(site).pop()?.line).map(|at| at.line),
            starts_path: starts_path(),
            frame_pointer: frame_pointer.and_then(|at| subject.analysis.position(at)).map(|at| at.offset),
            pushes_return_address,
            changed,
            ..self.step_at(sp, sentence, filled)
        });
        true
    }
}
