//! Resolves jumps and calls through tables.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::bounds::{Bound, Slicer};
use super::exit::Exit;
use super::fixpoint::Fixpoint;
use super::graph::{EdgeKind, Tail};
use super::sweep::Sweep;
use crate::analysis::domain::{State, Table, Value};
use crate::analysis::program::Program;
use crate::analysis::result::Analysis;
use crate::base::bytes::sign_extend;
use crate::base::{Address, CodeAddress};
use crate::image::Producer;
use crate::isa::{Effect, Flow};

/// The places in the function that one jump goes to.
#[derive(Default)]
struct Jump {
    /// The values that have been resolved.
    values: Vec<Value>,
    /// Each target, and whether a check of the index proves it.
    targets: Vec<(Address, bool)>,
    /// Whether some entries lead to other functions.
    leaves: bool,
}

#[derive(Default)]
pub(super) struct JumpTables {
    jumps: FxHashMap<Address, Jump>,
    /// The tables whose ends were inferred.
    pub guessed: Vec<TableUse>,
    sweeps: FxHashMap<Address, Rc<Sweep>>,
    /// The entries of tables that many jumps share, as an interpreter's do.
    inferred: FxHashMap<(Table, i64, Option<u64>), Vec<Address>>,
}

impl JumpTables {
    pub fn forget_jumps(&mut self) {
        self.jumps.clear();
        self.guessed.clear();
    }
}

/// A table as one jump uses it: `base` is added to each entry.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TableUse {
    pub table: Table,
    pub base: i64,
    pub stride: i64,
}

impl TableUse {
    pub const MOST_ENTRIES: u64 = 1 << 16;

    pub fn slot(&self, index: u64) -> Address {
        self.table.address.offset(self.stride.wrapping_mul(index as i64))
    }

    pub fn target(&self, program: &Program, index: u64) -> Option<Address> {
        let raw = program.image.constant(self.slot(index), self.table.entry_size)?;
        let entry = if self.table.signed { sign_extend(raw, 8 * u32::from(self.table.entry_size)) } else { raw as i64 };
        let target = self.base.wrapping_add(entry.wrapping_mul(self.table.scale.into())) as u64;
        Some(program.isa.code_address(Address(target & u64::MAX >> (64 - 8 * program.roles.word))).address)
    }

    /// Where the entry leads if it is the first of another table, whose entries count from its own start.
    pub fn rebased_target(&self, program: &Program, index: u64) -> Option<Address> {
        let slot = self.slot(index);
        let rebased = Self { table: Table { address: slot, ..self.table }, base: slot.0 as i64, ..*self };
        rebased.target(program, 0).filter(|_| self.base == self.table.address.0 as i64)
    }

    /// Whether the entry that gave `target` is a null pointer.
    fn is_hole(&self, target: Address) -> bool {
        self.base == 0 && target.0 == 0
    }

    fn targets(&self, program: &Program, last_index: u64) -> Option<Vec<Address>> {
        (last_index < TableUse::MOST_ENTRIES)
            .then(|| (0..=last_index).map(|index| self.target(program, index)).collect())?
    }
}

/// The widest bound among the instructions that load from `table`, if each has one.
fn bound_of(slicer: &mut Slicer, loads: &[(Address, Address)], table: Address) -> Option<Bound> {
    const MOST_LOADS: usize = 8;
    let sites = loads.iter().filter(|load| load.0 == table && slicer.graph.instruction_at(load.1).is_some());
    let sites: Vec<Address> = sites.map(|load| load.1).take(MOST_LOADS + 1).collect();
    let bounds: Option<Vec<Bound>> =
        (sites.len() <= MOST_LOADS).then(|| sites.iter().map(|&site| slicer.bound(site)).collect())?;
    bounds?.into_iter().max_by_key(|bound| (bound.last_index, bound.is_tight))
}

/// Every address that `value` can be, if that is certain: a constant, or the entries of a table of known size.
pub fn certain_targets(program: &Program, analysis: &Analysis, value: Value) -> Option<Vec<Address>> {
    let mut all = Vec::new();
    for member in (!value.is_presumed()).then(|| analysis.terms.alternatives(value))? {
        let Some(table) = analysis.terms.table_of(member) else {
            all.push(member.as_address()?);
            continue;
        };
        let mut slicer =
            Slicer { graph: &analysis.graph, snapshots: &analysis.snapshots, machine: &mut program.machine(analysis) };
        let bound = bound_of(&mut slicer, &analysis.terms.table_loads, table.address);
        let object = program.image.array_around(table.address);
        let size = u64::from(table.entry_size);
        let targets = match (bound, object) {
            (Some(bound), object)
                if bound.is_tight || (object.is_none() && !program.image.is_gathered(table.address)) =>
            {
                TableUse { table, base: member.offset(), stride: bound.stride }.targets(program, bound.last_index)?
            }
            // An index stays inside its array. Without the stride, any pointer to a function in it may be the one.
            (_, Some(object)) if member.offset() == 0 => {
                let whole = TableUse { table: Table { address: object.start, ..table }, base: 0, stride: size as i64 };
                let mut words = whole.targets(program, ((object.end - object.start) / size).checked_sub(1)?)?;
                words.retain(|&word| program.is_callable(word));
                words
            }
            _ => return None,
        };
        all.extend(targets.into_iter().filter(|target| target.0 != 0));
    }
    all.sort_unstable();
    all.dedup();

    (!all.is_empty() && all.iter().all(|&target| program.is_callable(target))).then_some(all)
}

impl Fixpoint<'_> {
    /// Follows a jump to a constant, or to one of several labels. `None` if it is not that.
    pub(super) fn jump_through_table(&mut self, tail: Tail, value: Value, state: &State) -> Option<Exit> {
        let site = self.graph.instruction(tail).address;
        if value.is_unknown() && self.tables.jumps.is_empty() {
            return None;
        }
        let entry = value.as_address().map(|pointer| self.program.isa.code_address(pointer));
        if let Some(entry @ CodeAddress { address: target, .. }) = entry.filter(|entry| !self.is_label(entry.address)) {
            let is_inside =
                self.program.functions.containing(target).is_some_and(|f| f.is_sized && f.address != target);
            let is_described = self.program.image.unwind_range_at(target).is_some();
            let is_callable = (self.program.image.is_code(target) && !(is_inside && is_described))
                || self.program.image.import_at(target).is_some();
            return (is_callable && !value.is_presumed()).then(|| self.jump(tail, entry, EdgeKind::Taken, state));
        }
        let mut jump = self.tables.jumps.remove(&site).unwrap_or_default();
        let mut is_resolved = true;
        for member in self.machine.terms.alternatives(value) {
            if !jump.values.contains(&member) {
                is_resolved &= self.resolve(member, &mut jump);
            }
        }
        // A pointer says its own mode. The entries of a table keep that of the jump.
        let from = entry.unwrap_or(self.graph.instruction(tail).next());
        for &(target, checked) in &jump.targets {
            if (checked || !self.facts.false_targets.contains(&target)) && !self.facts.dead_ends.contains(&target) {
                self.note_region(target);
                self.propagate(tail, from.jump_to(target), EdgeKind::Table { checked }, state);
            }
        }
        // A path from a call that in truth never returns can cost a table's base, though not the form of its use.
        let knew_table = || jump.values.iter().any(|&value| self.machine.terms.table_of(value).is_some());
        let exit = match (is_resolved || (knew_table() && self.loads_own_target(tail)), jump.leaves) {
            _ if jump.targets.is_empty() => None,
            (true, false) => Some(Exit::Within),
            (true, true) if self.machine.is_unwound(state) => None,
            _ => Some(Exit::Gap(super::GapReason::UnresolvedJump)),
        };
        self.tables.jumps.insert(site, jump);
        exit
    }

    /// Whether the block that jumps also loads a table's entry.
    fn loads_own_target(&self, tail: Tail) -> bool {
        let instructions = self.graph.instructions(self.graph.block_of(tail));
        instructions.iter().any(|decoded| self.machine.terms.table_loads.iter().any(|load| load.1 == decoded.address))
    }

    /// Whether `target` is in this function, or could be in a cold part of it.
    fn is_label(&self, target: Address) -> bool {
        let may_be_cold = |part: &crate::analysis::Function| {
            let is_far = part.end < self.function.address && self.function.address - part.end > 64;
            part.is_part || (part.may_be_part() && part.is_sized && is_far && part.address != target)
        };
        (self.function.extent().contains(&target) && target != self.function.address)
            || self.parts.iter().any(|part| part.contains(&target))
            || self.program.functions.containing(target).is_some_and(may_be_cold)
    }

    /// Adds the targets that `value` stands for to `jump`, and says whether they could be found.
    fn resolve(&mut self, value: Value, jump: &mut Jump) -> bool {
        let program = self.program;
        let (targets, checked) = match (value.as_address(), self.machine.terms.table_of(value)) {
            (Some(pointer), _) => (vec![program.isa.code_address(pointer).address], true),
            (_, Some(table)) => {
                let loads = self.machine.terms.table_loads.clone();
                let mut slicer = Slicer { graph: &self.graph, snapshots: &self.snapshots, machine: &mut self.machine };
                let bound = bound_of(&mut slicer, &loads, table.address);
                let stride = bound.map_or_else(|| self.stride_of(table), |bound| bound.stride);
                let table = TableUse { table, base: value.offset(), stride };
                let checked =
                    bound.filter(|bound| bound.is_tight).and_then(|bound| table.targets(program, bound.last_index));
                match checked.filter(|targets| {
                    targets.iter().all(|&target| {
                        program.is_callable(target) || target == self.function.end || table.is_hole(target)
                    }) && !self.overruns(table, targets)
                }) {
                    Some(targets) => (targets.into_iter().filter(|&target| !table.is_hole(target)).collect(), true),
                    None => {
                        let mut targets = self.infer_entries(table, bound.map(|bound| bound.last_index));
                        targets.extend(
                            self.facts.ways.entries.iter().filter(|way| way.0 == table.table.address).map(|way| way.1),
                        );
                        if !self.tables.guessed.contains(&table) {
                            self.tables.guessed.push(table);
                        }
                        // In assembly, only another table of the same function could pass for more of this one.
                        let is_alone =
                            loads.iter().all(|load| load.0 == table.table.address) && table.table.entry_size >= 4;
                        let is_sure =
                            is_alone && program.image.producer_of(self.function.address) == Producer::Assembly;
                        // A neighbour's relative entry may lead to any instruction by chance, but not to one that needs it.
                        if is_sure && table.base != 0 {
                            let (own, first) =
                                (self.sweep(&self.function.extent()), targets.first().filter(|_| !self.counts_bits()));
                            let is_needed = |to: &&Address| own.after_exits.contains(to) && !own.labels.contains(to);
                            jump.targets.extend(
                                targets
                                    .iter()
                                    .filter(is_needed)
                                    .chain(first.filter(|&&to| self.is_label(to)))
                                    .map(|&to| (to, true)),
                            );
                        }
                        (targets, is_sure && table.base == 0)
                    }
                }
            }
            _ => return false,
        };
        let table = self.machine.terms.table_of(value);
        let is_pointer = table.is_none_or(|it| value.offset() == 0 && it.entry_size == program.roles.word);
        for &target in &targets {
            let is_function = program.functions.starting_at(target).is_some_and(|function| !function.is_part);
            // LLVM sends the cases that cannot happen to the function's end.
            let is_compiled = || program.image.producer_of(self.function.address) != Producer::Assembly;
            if target == self.function.end
                && (!is_function || is_compiled() && (!is_pointer || targets.iter().any(|&t| self.is_label(t))))
            {
            } else if !program.image.is_own_code(target)
                || is_pointer && is_function && !targets.iter().any(|&t| self.is_label(t))
            {
                jump.leaves = true;
            } else {
                jump.targets.push((target, checked));
            }
        }
        jump.targets.sort_unstable_by_key(|&(target, checked)| (target, !checked));
        jump.targets.dedup_by_key(|target| target.0);
        if !targets.is_empty() {
            jump.values.push(value);
        }
        !targets.is_empty()
    }

    /// The scale of the index in a load from `table`, and at least the size of an entry.
    fn stride_of(&self, table: Table) -> i64 {
        let sites = self.machine.terms.table_loads.iter().filter(|load| load.0 == table.address);
        let effects = sites.filter_map(|load| self.graph.instruction_at(load.1)).flat_map(|d| self.graph.effects(d));
        let mut shifts =
            effects.filter_map(|effect| if let Effect::Load { from, .. } = effect { from.index } else { None });
        shifts.next().map_or(1, |index| 1 << (index.shift & 31)).max(table.entry_size.into())
    }

    pub(super) fn sweep(&mut self, extent: &Range<Address>) -> Rc<Sweep> {
        self.tables.sweeps.entry(extent.start).or_insert_with(|| Rc::new(Sweep::of(self.program, extent))).clone()
    }

    /// The entries of a table with no tight bound: those that lead to this function's instructions, up to the first
    /// that does not, or to the start of other data.
    fn infer_entries(&mut self, table: TableUse, last_index: Option<u64>) -> Vec<Address> {
        let key = (table.table, table.base, last_index);
        if let Some(known) = self.tables.inferred.get(&key) {
            return known.clone();
        }
        // An index that counts bits, as from `tzcnt`, starts above zero, and the table's address is biased to match.
        const MOST_SKIPPED: u64 = 32;
        let is_valid = |this: &Self, index| {
            table.target(this.program, index).is_some_and(|t| this.is_label(t) || t == this.function.end)
        };
        let is_biased = last_index.is_none() && self.counts_bits();
        let is_hole = |this: &Self, index| {
            table.target(this.program, index).is_some_and(|t| table.is_hole(t) || this.is_other_function(t))
        };
        let skips = |&index: &u64| is_biased || is_hole(self, index) && last_index.is_none_or(|last| index < last);
        let first = (0..MOST_SKIPPED).find(|index| is_valid(self, *index) || !skips(index));
        let Some(first) = first.filter(|&first| is_valid(self, first)) else { return Vec::new() };
        let own = self.sweep(&self.function.extent());
        // What follows a compiler's table is often another table, of functions. So a function counts only before a label.
        let is_compiled = self.program.image.producer_of(self.function.address) == Producer::Compiler;
        let (mut targets, mut sure) = (Vec::new(), 0);
        for index in if is_biased && is_compiled { first } else { 0 }
            ..=last_index.unwrap_or(u64::MAX).min(TableUse::MOST_ENTRIES)
        {
            let Some(target) = table.target(self.program, index) else { break };
            let slot = table.slot(index);
            let starts_other_data = own.references.contains(&slot) || !self.program.image.symbols_at(slot).is_empty();
            if index > first && (starts_other_data || self.starts_foreign_table(table, index)) {
                break;
            } else if !is_valid(self, index) {
                // A relative entry of the next table may lead to a function by chance.
                if is_hole(self, index) && (table.base == 0 || !is_compiled) {
                    targets.extend(Some(target).filter(|&target| !table.is_hole(target)));
                } else if index > first {
                    break;
                }
            } else if target != self.function.end {
                if !self.sweep(&self.region(target)).starts.contains(&target) && index > first {
                    break;
                }
                targets.push(target);
                sure = targets.len();
            } else if !is_compiled && self.is_other_function(target) {
                targets.push(target);
            }
        }
        if is_compiled {
            targets.truncate(sure);
        } else if table.table.entry_size >= 4 {
            targets.extend(self.entries_before(table, &own));
        }
        if table.table.entry_size < 4 {
            trim_narrow_entries(&mut targets, &own);
        }
        self.tables.inferred.insert(key, targets.clone());
        targets
    }

    /// The entries for negative indexes: those before the table's address that lead to labels, unless they are another's.
    fn entries_before(&self, table: TableUse, own: &Sweep) -> Vec<Address> {
        let mut targets = Vec::new();
        for index in (1..TableUse::MOST_ENTRIES).map(u64::wrapping_neg) {
            let target = table
                .target(self.program, index)
                .filter(|&it| own.starts.contains(&it) || table.is_hole(it) || self.is_other_function(it));
            let Some(target) =
                target.filter(|_| self.program.image.symbols_at(table.slot(index.wrapping_add(1))).is_empty())
            else {
                break;
            };
            if own.references.contains(&table.slot(index)) {
                return Vec::new();
            }
            targets.extend(Some(target).filter(|&it| !table.is_hole(it)));
        }
        // What lies further back and leads to no label is other data.
        targets.truncate(targets.iter().rposition(|target| own.starts.contains(target)).map_or(0, |last| last + 1));
        targets
    }

    fn is_other_function(&self, target: Address) -> bool {
        self.program.image.import_at(target).is_some()
            || self
                .program
                .functions
                .starting_at(target)
                .is_some_and(|it| !it.is_part && it.address != self.function.address)
    }

    /// Whether the function computes something that the lifter does not model before it jumps through a table.
    fn counts_bits(&self) -> bool {
        let mut instructions = self.graph.all_instructions();
        instructions.any(|decoded| {
            decoded.instruction.flow == Flow::Next
                && matches!(self.graph.effects(decoded).last(), Some(Effect::Clobber(register)) if register.is_general())
        })
    }

    /// Whether a check allows more entries than the table has. It is then the source's own, before a switch with no default.
    fn overruns(&mut self, table: TableUse, targets: &[Address]) -> bool {
        targets.iter().any(|&target| target > self.function.end && !self.is_label(target))
            && (1..targets.len() as u64).any(|index| self.starts_foreign_table(table, index))
    }

    /// Whether a later function uses the entry at `index` as the start of its own table of relative entries.
    fn starts_foreign_table(&mut self, table: TableUse, index: u64) -> bool {
        let (slot, target) = (table.slot(index), table.rebased_target(self.program, index));
        let other =
            target.filter(|&target| target >= self.function.end).and_then(|t| self.program.functions.containing(t));
        other.is_some_and(|other| self.sweep(&other.extent()).references.contains(&slot))
    }
}

/// Nearly any byte leads to some instruction. So a table of narrow entries ends at the first that leads to no label,
/// unless a later one leads to code that nothing else reaches.
fn trim_narrow_entries(targets: &mut Vec<Address>, sweep: &Sweep) {
    const LOOKAHEAD: usize = 8;
    let is_label = |target: &Address| sweep.labels.contains(target) || sweep.cut_off.contains(target);
    let is_needed = |index: usize| {
        let target = &targets[index];
        sweep.cut_off.contains(target) && !sweep.labels.contains(target) && !targets[..index].contains(target)
    };
    let ends_here = |index: usize| !is_label(&targets[index]) && !(index..targets.len()).take(LOOKAHEAD).any(is_needed);
    if let Some(end) = (1..targets.len()).find(|&index| ends_here(index)) {
        targets.truncate(end);
    }
}
