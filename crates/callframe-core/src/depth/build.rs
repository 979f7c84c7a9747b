//! Builds the call graph, analysing only the functions that the roots reach.

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::graph::{CallGraph, DepthGap, GapKind, GraphCall, GraphNode, GraphPlace, NodeId, has_symbol};
use super::link::{CallResolver, CallTarget};
use super::{Assumed, Assumption, Selector};
use crate::analysis::{
    Analysis, AnchorKind, BaseKind, CalleeSource, Exit, Outline, OutlineCall, Program, Progress, Skimmer, State, Value,
};
use crate::base::{Address, ByteSize};
use crate::image;
use crate::system::Helper;

/// A function as its code alone shows it.
#[derive(Default)]
struct Examined {
    node: GraphNode,
    sites: Vec<ExaminedCall>,
}

struct ExaminedCall {
    address: Address,
    target: CallTarget,
    below: ByteSize,
    is_tail: bool,
    is_below_dynamic_part: bool,
}

struct Builder<'a> {
    graph: CallGraph<'a>,
    ids: FxHashMap<CallTarget, NodeId>,
    pending: Vec<(NodeId, GraphPlace)>,
}

impl<'a> CallGraph<'a> {
    /// The graph under `roots`. With none, it is the graph under every function of the first `primary` programs.
    pub fn build(
        programs: &'a [Program<'a>],
        primary: usize,
        roots: &[GraphPlace],
        assumptions: &'a [Assumption<'a>],
        progress: &dyn Progress,
    ) -> Self {
        let linker = CallResolver::new(programs);
        let selected = Vec::new();
        let graph = Self { programs, nodes: Vec::new(), assumptions, roots: Vec::new(), surveyed: 0, selected };
        let mut builder = Builder { graph, ids: FxHashMap::default(), pending: Vec::new() };

        let survey = |(file, program): (usize, &Program)| {
            program.survey_with(
                progress,
                Some(&|outline| Box::new(examine_outline(&linker, file, program, outline))),
                |analysis| Box::new(examine(&linker, file, program, analysis)),
            )
        };
        let surveys: Vec<_> =
            programs[..if roots.is_empty() { primary } else { 0 }].par_iter().enumerate().map(survey).collect();
        let mut wave: Vec<(NodeId, Box<Examined>)> = Vec::new();
        for (file, survey) in surveys.into_iter().enumerate() {
            let origin = |address| CallTarget::Defined(GraphPlace { file, address });
            wave.extend(survey.into_iter().map(|one| (builder.id(origin(one.function.address)), one.result)));
        }
        builder.pending.clear();
        builder.graph.surveyed = wave.len();
        builder.graph.roots = roots.iter().map(|&root| builder.id(CallTarget::Defined(root))).collect();
        builder.graph.selected = assumptions.iter().map(|assumption| builder.select(&assumption.fact)).collect();

        while !wave.is_empty() || !builder.pending.is_empty() {
            wave.drain(..).for_each(|(id, examined)| builder.add(id, *examined));
            let pending = std::mem::take(&mut builder.pending);
            wave.par_extend(
                pending.into_par_iter().map(|(id, origin)| (id, Box::new(analyse(&linker, programs, origin)))),
            );
        }
        builder.graph
    }
}

impl Builder<'_> {
    fn id(&mut self, target: CallTarget) -> NodeId {
        if let Some(&id) = self.ids.get(&target) {
            return id;
        }
        let id = NodeId(self.graph.nodes.len() as u32);
        self.graph.nodes.push(GraphNode::default());
        match &target {
            CallTarget::Defined(origin) => self.pending.push((id, *origin)),
            CallTarget::External(symbol) => {
                let plain = self.graph.programs[0].image().plain_name(symbol);
                let name =
                    Some(image::demangle(symbol)).filter(|name| name != symbol).map_or(plain.into(), String::from);
                self.graph.nodes[id.index()] = GraphNode { name, import: Some(symbol.clone()), ..GraphNode::default() };
                self.assume_depth(id);
            }
            CallTarget::Unknown => {}
        }
        self.ids.insert(target, id);
        id
    }

    /// The functions that a fact names as targets or handlers.
    fn select(&mut self, fact: &Assumed) -> Vec<NodeId> {
        let selectors: &[Selector] = match fact {
            Assumed::Targets(targets) => targets,
            Assumed::Handler { handlers, .. } => std::slice::from_ref(handlers),
            _ => &[],
        };
        let mut targets = Vec::new();
        for selector in selectors {
            let before = targets.len();
            for (file, program) in self.graph.programs.iter().enumerate() {
                let functions = program.functions().all().par_iter().filter(|function| !function.is_part);
                let picked = functions
                    .map(|function| function.address)
                    .filter(|&address| has_symbol(program, address, selector) || selector(&program.name_at(address)));
                targets.par_extend(picked.map(|address| CallTarget::Defined(GraphPlace { file, address })));
            }
            if targets.len() == before {
                let imports = self.graph.programs.iter().flat_map(|program| {
                    program
                        .image()
                        .imports()
                        .filter(|import| selector(&import.1.name) || selector(&program.name_at(import.0)))
                });
                targets.extend(imports.map(|(_, import)| CallTarget::External(import.name.clone())));
            }
            // A name that picks nothing may be a slip, and must not pass for a function that uses no stack.
            if targets.len() == before {
                targets.push(CallTarget::Unknown);
            }
        }
        if targets.contains(&CallTarget::Unknown) {
            Vec::new()
        } else {
            targets.into_iter().map(|one| self.id(one)).collect()
        }
    }

    /// The facts about a function that `read` takes, each with its index.
    fn facts<T>(&self, id: NodeId, read: impl Fn(&Assumed) -> Option<T>) -> Vec<(T, u32)> {
        let facts = (0..).zip(self.graph.assumptions).filter_map(|(index, one)| Some((read(&one.fact)?, index, one)));
        facts
            .filter(|(.., one)| self.graph.is_picked(id, &one.function))
            .map(|(fact, index, _)| (fact, index))
            .collect()
    }

    fn assume_depth(&mut self, id: NodeId) -> bool {
        let is_defined = self.graph.node(id).origin.is_some();
        let read = |fact: &Assumed| match (fact, is_defined) {
            (Assumed::External(depth), false) | (Assumed::Opaque(depth), true) => Some(*depth),
            _ => None,
        };
        let depth = self.facts(id, read).pop();
        let node = &mut self.graph.nodes[id.index()];
        depth
            .inspect(|&(depth, index)| (node.own, node.gaps, node.assumptions) = (depth, Vec::new(), vec![index]))
            .is_some()
    }

    fn add(&mut self, id: NodeId, Examined { node, sites }: Examined) {
        let Some(origin) = node.origin else { return };
        self.graph.nodes[id.index()] = node;
        if self.assume_depth(id) {
            return;
        }
        let limit = self.facts(id, |fact| if let Assumed::Recursion(limit) = fact { Some(*limit) } else { None }).pop();
        let dynamic = self.facts(id, |fact| if let Assumed::Dynamic(bytes) = fact { Some(*bytes) } else { None }).pop();
        let targets = self.facts(id, |fact| matches!(fact, Assumed::Targets(_)).then_some(()));
        let is_sound = |&(_, index): &((), u32)| {
            let names_none =
                matches!(&self.graph.assumptions[index as usize].fact, Assumed::Targets(all) if all.is_empty());
            names_none || !self.graph.selected[index as usize].is_empty()
        };
        let has_targets = !targets.is_empty() && targets.iter().all(is_sound);

        let mut node = GraphNode { recursion_limit: limit, ..std::mem::take(&mut self.graph.nodes[id.index()]) };
        let dynamic = dynamic.filter(|_| node.gaps.iter().any(|gap| gap.kind == GapKind::DynamicFrame));
        if let Some((bytes, index)) = dynamic {
            node.gaps.retain(|gap| gap.kind != GapKind::DynamicFrame);
            node.own = node.own + bytes;
            node.assumptions.push(index);
        }
        let program = &self.graph.programs[origin.file];
        for ExaminedCall { address, target, below, is_tail, is_below_dynamic_part } in sites {
            let allocated = dynamic.filter(|_| is_below_dynamic_part).map(|(bytes, _)| bytes).unwrap_or_default();
            let call = |to| GraphCall { to, site: address, below: below + allocated, is_tail };
            if target != CallTarget::Unknown {
                node.calls.push(call(self.id(target)));
            } else if has_targets {
                node.calls
                    .extend(targets.iter().flat_map(|one| &self.graph.selected[one.1 as usize]).copied().map(call));
                node.assumptions.extend(targets.iter().map(|one| one.1));
            } else {
                let site = GraphPlace { address, ..origin };
                node.gaps.push(DepthGap::new(GapKind::IndirectCall, &node.name, program, site));
            }
        }
        node.calls.sort_unstable_by_key(|call| (call.to, std::cmp::Reverse(call.below), call.site));
        node.calls.dedup_by_key(|call| call.to);
        for call in &node.calls {
            let callee = self.graph.node(call.to);
            if callee.import.is_some() && callee.assumptions.is_empty() {
                let site = GraphPlace { address: call.site, ..origin };
                let gap = DepthGap::new(GapKind::ExternalCall, &node.name, program, site);
                node.gaps.push(DepthGap { callee: Some(callee.name.clone()), ..gap });
            }
        }
        self.graph.nodes[id.index()] = node;
    }
}

fn analyse(linker: &CallResolver, programs: &[Program], origin: GraphPlace) -> Examined {
    let program = &programs[origin.file];
    if let Some(function) = program.functions().entered_at(program.image(), origin.address) {
        return match Skimmer::new(program).skim(function) {
            Some(outline) => examine_outline(linker, origin.file, program, outline),
            None => examine(linker, origin.file, program, &program.analyse(function)),
        };
    }
    let name = program.name_at(origin.address).into_owned();
    let gap = DepthGap {
        reason: Some("the call goes to no code".into()),
        ..DepthGap::new(GapKind::Undecided, &name, program, origin)
    };
    Examined {
        node: GraphNode { name, origin: Some(origin), gaps: vec![gap], ..GraphNode::default() },
        sites: Vec::new(),
    }
}

fn examine_outline(linker: &CallResolver, file: usize, program: &Program, outline: &Outline) -> Examined {
    let mut sites = Vec::with_capacity(outline.calls.len());
    for &OutlineCall { site: address, target, sp, is_tail, .. } in &outline.calls {
        let below = if is_tail { ByteSize(0) } else { ByteSize(sp.0.unsigned_abs()) };
        let mut reach =
            |target| sites.push(ExaminedCall { address, target, below, is_tail, is_below_dynamic_part: false });
        match target {
            Some(target) => linker.resolve(file, target, reach),
            None => reach(CallTarget::Unknown),
        }
    }
    let Outline { address, frame_size, .. } = *outline;
    let (name, origin) = (program.name_at(address).into_owned(), Some(GraphPlace { file, address }));
    Examined { node: GraphNode { name, origin, frame_size, own: frame_size, ..GraphNode::default() }, sites }
        .with_unseen_callees(linker, program)
}

impl Examined {
    /// Counts versions and exception handlers as callees. The system's own frames lie between, so that is only a lower bound.
    fn with_unseen_callees(mut self, linker: &CallResolver, program: &Program) -> Self {
        let Some(origin @ GraphPlace { file, address }) = self.node.origin else { return self };
        if program.image().symbols_at(address).iter().any(|symbol| symbol.resolver) {
            // Whoever names an ifunc means the versions that it chooses from.
            linker.versions(file, address, |target| {
                self.sites.push(ExaminedCall {
                    address,
                    target,
                    below: ByteSize(0),
                    is_tail: true,
                    is_below_dynamic_part: false,
                });
            });
        }
        let (funclets, below) = (program.image().funclets_of(address), self.node.frame_size);
        if !funclets.is_empty() {
            let reason = Some("its exception handlers run below frames of the system's own".into());
            self.node
                .gaps
                .push(DepthGap { reason, ..DepthGap::new(GapKind::Undecided, &self.node.name, program, origin) });
        }
        for funclet in funclets {
            linker.resolve(file, funclet, |target| {
                self.sites.push(ExaminedCall { address, target, below, is_tail: false, is_below_dynamic_part: false });
            });
        }
        self
    }
}

fn examine(linker: &CallResolver, file: usize, program: &Program, analysis: &Analysis) -> Examined {
    let (start, isa) = (analysis.function.address, program.isa());
    let name = program.name_at(start).into_owned();
    let gap = |kind, address| DepthGap::new(kind, &name, program, GraphPlace { file, address });
    let undecided = |address, reason: String| DepthGap { reason: Some(reason), ..gap(GapKind::Undecided, address) };
    let mut gaps: Vec<DepthGap> =
        analysis.gaps.iter().map(|one| undecided(one.address, one.reason.to_string())).collect();
    if analysis.dynamic {
        let mut anchors = analysis.terms.anchors().map(|(_, anchor)| anchor);
        let site = anchors.find(|anchor| matches!(anchor.kind, AnchorKind::Dynamic { .. } | AnchorKind::Scaled { .. }));
        gaps.push(gap(GapKind::DynamicFrame, site.map_or(start, |anchor| anchor.site)));
    }

    let guesses = program.guessed_dead_ends(analysis).filter(|(_, call)| call.callee.source != CalleeSource::Unseen);
    gaps.extend(guesses.map(|(site, _)| undecided(site, "it goes astray if this call returns".into())));
    let entry_sp = State::entry_sp(isa.roles()).offset();
    let mut sites = Vec::new();
    for (block, exit) in analysis.graph.reached().map(|(id, block)| (id, &block.exit)) {
        let Some(address) = analysis.graph.last(block).map(|last| last.address) else { continue };
        let call = match exit {
            Exit::Call(call) | Exit::TailCall(call) => call,
            Exit::Return { to, .. } if *to != Value::RETURN_ADDRESS => {
                gaps.push(undecided(address, "it may return to somewhere other than its caller".into()));
                continue;
            }
            _ => continue,
        };
        let (is_tail, sp) = (matches!(exit, Exit::TailCall(_)), analysis.position(call.sp));
        if sp.is_none() && analysis.is_complete() {
            gaps.push(undecided(address, "the call is made on another stack".into()));
        }
        let cfa = sp.map(|sp| if is_tail { sp.offset.0.saturating_sub(entry_sp) } else { sp.offset.0 });
        let below = cfa.map_or(analysis.frame_size, |cfa| ByteSize(cfa.min(0).unsigned_abs()));
        let is_below_dynamic_part = sp.is_some_and(|sp| sp.base_kind == BaseKind::Dynamic);
        let mut reach = |target| sites.push(ExaminedCall { address, target, below, is_tail, is_below_dynamic_part });
        // A presumed pointer came through a slot that other code may have changed.
        let direct = call.target.as_address().filter(|_| call.callee.address.is_some() && !call.target.is_presumed());
        match direct {
            Some(target) => linker.resolve(file, target, &mut reach),
            None => match program.call_targets(analysis, block) {
                Some(targets) => targets.into_iter().for_each(|target| linker.resolve(file, target, &mut reach)),
                None => reach(CallTarget::Unknown),
            },
        }
    }
    sites.sort_by_key(|site| site.address);
    // What a helper does to sp is counted in its callers' frames.
    if matches!(program.callee(start).helper.as_deref(), Some(Helper::Effects(_))) {
        gaps.clear();
    }
    let (origin, frame_size) = (Some(GraphPlace { file, address: start }), analysis.frame_size);
    Examined {
        node: GraphNode {
            name,
            origin,
            frame_size,
            dynamic: analysis.dynamic,
            own: frame_size + analysis.red_zone_at_most,
            red_zone: analysis.red_zone,
            red_zone_at_most: analysis.red_zone_at_most,
            gaps,
            ..GraphNode::default()
        },
        sites,
    }
    .with_unseen_callees(linker, program)
}
