//! One function under judgement, with what the rules need to know of each instruction.

use std::ops::Range;

use super::link::Link;
use super::report::{Finding, Label};
use super::rule::{Rule, Severity};
use crate::abi::Convention;
use crate::analysis::{Access, Analysis, AnchorKind, BlockId, Call, Decoded, Exit, Program, State, Value};
use crate::base::register::{Register, RegisterSet};
use crate::base::target::Platform;
use crate::base::units::Address;
use crate::image::ImageKind;
use crate::image::Producer;
use crate::isa::Roles;
use crate::isa::effect::Effect;

/// One instruction, with sp around it and its accesses to the stack.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub decoded: &'a Decoded,
    pub effects: &'a [Effect],
    pub sp_before: Value,
    pub sp_after: Value,
    pub accesses: &'a [Access],
    /// The call that it makes. A tail call is not one.
    pub call: Option<&'a Call>,
}

/// A call or tail call, with the state just before it.
#[derive(Clone, Copy)]
pub struct Site<'a> {
    pub block: BlockId,
    pub address: Address,
    pub call: &'a Call,
    pub state: &'a State,
    pub is_tail: bool,
}

pub struct Subject<'a> {
    pub link: &'a Link<'a>,
    pub unit: usize,
    pub program: &'a Program<'a>,
    pub analysis: &'a Analysis,
    pub convention: &'static Convention,
    pub roles: &'static Roles,
    pub word: i64,
    pub origin: Producer,
    /// The reached blocks, in address order.
    pub blocks: Vec<BlockId>,
    /// Every access to the stack.
    pub accesses: Vec<Access>,
    steps: Vec<(Value, Value, Range<u32>)>,
    first_step: Vec<u32>,
    /// For a block that calls, the state before the call. For one that leaves, the state in which it does.
    ends: Vec<Option<Box<State>>>,
}

impl<'a> Subject<'a> {
    pub fn new(link: &'a Link<'a>, unit: usize, analysis: &'a Analysis) -> Self {
        let (program, graph) = (link.program(unit), &analysis.graph);
        let (roles, blocks) = (program.isa().roles(), analysis.blocks());
        let (mut accesses, mut steps) = (Vec::new(), Vec::with_capacity(graph.instruction_count()));
        let (mut first_step, mut ends) = (vec![0; graph.block_count()], vec![None; graph.block_count()]);
        program.replay_blocks(analysis, blocks.iter().copied(), |step| {
            let (block, first) = (step.decoded.block(), accesses.len() as u32);
            if graph.block(block).start == step.decoded.address {
                first_step[block.index()] = steps.len() as u32;
            }
            accesses.extend_from_slice(step.accesses);
            let sp = |state: &State| state.get(roles.stack_pointer);
            steps.push((sp(step.before), sp(step.after), first..accesses.len() as u32));
            match step.exit {
                Exit::Call(_) => ends[block.index()] = Some(Box::new(step.before.clone())),
                Exit::TailCall(_) | Exit::Return { .. } => ends[block.index()] = Some(Box::new(step.after.clone())),
                _ => {}
            }
        });
        let (convention, word) = (analysis.convention, analysis.convention.arch.word_size().into());
        let origin = program.image().producer_of(analysis.function.address);
        Self {
            link,
            unit,
            program,
            analysis,
            convention,
            roles,
            word,
            origin,
            blocks,
            accesses,
            steps,
            first_step,
            ends,
        }
    }

    pub fn moments(&self, block: BlockId) -> impl DoubleEndedIterator<Item = Moment<'_>> {
        let graph = &self.analysis.graph;
        let instructions = graph.instructions(block);
        let steps = &self.steps[self.first_step[block.index()] as usize..][..instructions.len()];
        let call = if let Exit::Call(call) = &graph.block(block).exit { Some(call) } else { None };
        instructions.iter().zip(steps).enumerate().map(move |(index, (decoded, (before, after, accesses)))| Moment {
            decoded,
            effects: graph.effects(decoded),
            sp_before: *before,
            sp_after: *after,
            accesses: &self.accesses[accesses.start as usize..accesses.end as usize],
            call: call.filter(|_| index + 1 == instructions.len()),
        })
    }

    pub fn all_moments(&self) -> impl Iterator<Item = Moment<'_>> {
        self.blocks.iter().flat_map(|&block| self.moments(block))
    }

    /// Every effect of every reached instruction, with that instruction's address.
    pub fn effects(&self) -> impl Iterator<Item = (Address, &Effect)> {
        let graph = &self.analysis.graph;
        let instructions = self.blocks.iter().flat_map(|&block| graph.instructions(block));
        instructions.flat_map(|decoded| graph.effects(decoded).iter().map(|effect| (decoded.address, effect)))
    }

    pub fn end_state(&self, block: BlockId) -> Option<&State> {
        self.ends[block.index()].as_deref()
    }

    pub fn site(&self, block: BlockId) -> Option<Site<'_>> {
        let (call, is_tail) = match &self.analysis.graph.block(block).exit {
            Exit::Call(call) => (call, false),
            Exit::TailCall(call) => (call, true),
            _ => return None,
        };
        let address = self.analysis.graph.last(block)?.address;
        Some(Site { block, address, call, state: self.end_state(block)?, is_tail })
    }

    /// The calls and tail calls to functions, in address order. A helper is part of its caller, and no function.
    pub fn sites(&self) -> impl Iterator<Item = Site<'_>> {
        self.blocks.iter().filter_map(|&block| self.site(block)).filter(|site| site.call.callee.helper.is_none())
    }

    /// The bytes by which `sp` is past a multiple of `alignment`, if the function was entered as it should be.
    pub fn misalignment(&self, sp: Value, alignment: u64) -> Option<i64> {
        let mut offset = sp.offset();
        match &self.analysis.terms.anchor(sp.anchor()?).kind {
            AnchorKind::Cfa => {}
            AnchorKind::Aligned { alignment: made, .. } if *made >= alignment => {}
            AnchorKind::Scaled { from, units } if units % 8 == 0 => {
                offset += self.misalignment(Value::stack(*from, 0), alignment)?;
            }
            _ => return None,
        }
        Some(offset.rem_euclid(alignment.max(1) as i64))
    }

    /// Whether the callee is in sight, and no other file can call it.
    pub fn is_private(&self, call: &Call) -> bool {
        self.link.definition(self.unit, &call.callee).is_some_and(|definition| !self.link.is_global(definition))
    }

    pub fn has_record(&self, address: Address) -> bool {
        self.program.image().unwind_range_at(address).is_some()
    }

    /// Whether this is an object file in which no unwind record bears out what the analysis infers at `address`.
    pub fn lacks_expected_record(&self, address: Address) -> bool {
        let image = self.program.image();
        image.kind() == ImageKind::Object
            && image.target().platform != Platform::LinuxKernel
            && !self.has_record(address)
    }

    /// The function's name, quoted.
    pub fn name(&self) -> String {
        format!("`{}`", self.program.name_at(self.analysis.function.address))
    }

    /// The name of a call's callee, quoted.
    pub fn callee_name(&self, call: &Call) -> String {
        let name = call.callee.address.map(|address| format!("`{}`", self.program.name_at(address)));
        name.unwrap_or_else(|| "a function through a pointer".into())
    }

    /// The undecorated symbol of a call's callee.
    pub fn callee_symbol(&self, call: &Call) -> Option<&'a str> {
        Some(self.program.image().plain_name(self.program.symbol_at(call.callee.address?)?))
    }

    pub fn register_name(&self, register: Register) -> &'static str {
        self.program.isa().register_name(register)
    }

    pub fn sp_name(&self) -> &'static str {
        self.register_name(self.roles.stack_pointer)
    }

    /// `rbx`, `rbx and r12`, `rbx, r12 and r13`.
    pub fn register_list(&self, registers: RegisterSet) -> String {
        let whole: RegisterSet = registers.iter().map(Register::whole).collect();
        let mut names: Vec<&str> = whole.iter().map(|register| self.register_name(register)).collect();
        let last = names.pop().unwrap_or_default();
        if names.is_empty() { last.into() } else { format!("{} and {last}", names.join(", ")) }
    }

    /// An address as a disassembler shows it.
    pub fn shown(&self, address: Address) -> Address {
        self.program.image().place(address).address
    }
}

impl Finding {
    /// An error that shows at `address`, whose label says `text`.
    pub(super) fn new(rule: Rule, address: Address, message: String, text: impl Into<String>) -> Self {
        let labels = vec![Label { address, text: text.into() }];
        Self {
            rule,
            severity: Severity::Error,
            address,
            message,
            labels,
            requirement: String::new(),
            help: String::new(),
        }
    }

    /// Adds a label before the last. Call it in the order in which the instructions run.
    pub(super) fn after(mut self, address: Option<Address>, text: impl Into<String>) -> Self {
        let is_new = |address: &Address| self.labels.iter().all(|label| label.address != *address);
        if let Some(address) = address.filter(is_new) {
            self.labels.insert(self.labels.len() - 1, Label { address, text: text.into() });
        }
        self
    }

    pub(super) fn advise(self, requirement: impl Into<String>, help: impl Into<String>) -> Self {
        Self { requirement: requirement.into(), help: help.into(), ..self }
    }

    pub(super) fn into_warning(self) -> Self {
        Self { severity: Severity::Warning, ..self }
    }
}
