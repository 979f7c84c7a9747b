//! Generated code, in terms that every instruction set shares.

use super::machines::{Idiom, Register};

/// A place in the code. It is unique within a case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Label(pub u32);

/// Tells one kept value from another. The value is `Key::FIRST_VALUE` plus the key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Key(pub i32);

impl Key {
    pub const FIRST_VALUE: i32 = 0x4b00;
    /// A loop's counter, which has no one right value.
    pub const COUNTER: Self = Self(0);
}

/// The least count that is not valid at a variadic call.
pub const TOO_MANY_VECTORS: u8 = 9;

/// An address in the stack.
#[derive(Clone, Copy)]
pub struct Place {
    pub base: Register,
    pub offset: i32,
}

/// A function that keeps the convention, and does all that the convention lets it.
#[derive(Clone, Copy, PartialEq)]
pub enum Callee {
    Imported,
    Defined,
    ThroughPointer,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Arm(Label),
    Function,
    /// A zero, which the index never selects.
    Hole,
}

#[derive(Clone)]
pub struct Table {
    pub label: Label,
    pub entries: Vec<Entry>,
    /// Whether entries are distances. Those of an absolute table are addresses.
    pub relative: bool,
    /// How many entries have negative indexes.
    pub before: usize,
    /// Where an index that is out of range goes. With none, there is no bounds check.
    pub otherwise: Option<Label>,
}

/// One line as a person thinks of it. Mutation and shrinking keep its instructions together.
///
/// Each decision reads a word of input that the run sets afresh, so every path is feasible.
#[derive(Clone)]
pub enum Step {
    Label(Label),
    Jump(Label),
    Branch(Label),
    /// A branch back.
    Repeat(Label),
    Switch(Table),
    /// Reads a number of turns.
    Count(Register),
    CountDown(Register, Label),
    Call(Callee),
    CallHelper(Label),
    /// Calls `printf`, perhaps with a count of vector registers, and perhaps through a register.
    CallVariadic {
        count: Option<u8>,
        indirect: bool,
    },
    TailCall(Callee),
    Return(&'static str),
    Push(Register, Option<Register>),
    Pop(Register, Option<Register>),
    Add(Register, i32),
    /// Puts the address of a place in a register.
    Point(Register, Place),
    /// Rounds sp down to a multiple of 32.
    Realign,
    /// Lowers sp by a multiple of 16 that is known only at run time.
    Allocate,
    Store(Register, Place),
    Load(Register, Place),
    Copy(Register, Register),
    Exchange(Register, Register),
    /// Changes a register, in one of the machine's ways, without reading it.
    Write(Register, u8),
    Keep(Register, Key),
    Use(Register, Key),
    KeepAt(Place, Key),
    UseAt(Place, Key),
    Idiom(&'static Idiom, Place),
    /// Instructions that name their own operands.
    Text(&'static str),
}

impl Step {
    pub fn targets(&self) -> Vec<Label> {
        match self {
            Self::Jump(label) | Self::Branch(label) | Self::Repeat(label) | Self::CountDown(_, label) => vec![*label],
            Self::Switch(table) => {
                let arm = |entry: &Entry| if let Entry::Arm(label) = entry { Some(*label) } else { None };
                table.entries.iter().filter_map(arm).chain(table.otherwise).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn falls_through(&self) -> bool {
        !matches!(self, Self::Jump(_) | Self::Switch(_) | Self::TailCall(_) | Self::Return(_))
    }

    pub fn is_label(&self) -> bool {
        matches!(self, Self::Label(_))
    }
}

/// A local routine, which need not keep the convention.
#[derive(Clone)]
pub struct Helper {
    pub label: Label,
    /// Whether it has a symbol. One with none lies inside its caller's.
    pub named: bool,
    pub steps: Vec<Step>,
}

/// An exported function and its helpers.
#[derive(Clone)]
pub struct Case {
    pub seed: u64,
    pub steps: Vec<Step>,
    pub helpers: Vec<Helper>,
}

impl Case {
    pub fn routines(&self) -> impl Iterator<Item = &Vec<Step>> {
        std::iter::once(&self.steps).chain(self.helpers.iter().map(|helper| &helper.steps))
    }

    /// The function's own steps for 0, and then each helper's.
    pub fn routine_mut(&mut self, index: usize) -> &mut Vec<Step> {
        if index == 0 { &mut self.steps } else { &mut self.helpers[index - 1].steps }
    }

    pub fn size(&self) -> usize {
        let size = |step: &Step| if let Step::Switch(table) = step { 2 + table.entries.len() } else { 1 };
        self.routines().flatten().map(size).sum()
    }

    /// Drops what nothing reaches, since no run could show an error in it. There is none if a path runs off an end.
    pub fn pruned(mut self) -> Option<Self> {
        self.steps = reachable(self.steps)?;
        let mut called: Vec<Helper> = Vec::new();
        // A helper calls only those that were made before it.
        for helper in self.helpers.into_iter().rev() {
            let mut callers = self.steps.iter().chain(called.iter().flat_map(|caller| &caller.steps));
            if callers.any(|step| matches!(step, Step::CallHelper(label) if *label == helper.label)) {
                called.insert(0, Helper { steps: reachable(helper.steps)?, ..helper });
            }
        }
        Some(Self { helpers: called, ..self })
    }
}

fn reachable(steps: Vec<Step>) -> Option<Vec<Step>> {
    let (mut reached, mut named, mut pending) = (vec![false; steps.len()], vec![false; steps.len()], vec![0]);
    while let Some(at) = pending.pop() {
        let step = steps.get(at)?;
        if std::mem::replace(&mut reached[at], true) {
            continue;
        }
        pending.extend(step.falls_through().then_some(at + 1));
        for target in step.targets() {
            let place = steps.iter().position(|step| matches!(step, Step::Label(label) if *label == target))?;
            named[place] = true;
            pending.push(place);
        }
    }
    let is_needed = |(at, step): &(usize, Step)| if step.is_label() { named[*at] } else { reached[*at] };
    Some(steps.into_iter().enumerate().filter(is_needed).map(|(_, step)| step).collect())
}
