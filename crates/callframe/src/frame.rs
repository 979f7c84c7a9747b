//! What each byte of a frame is for.

use callframe_core::frame as inner;
use callframe_core::listing::ListedFunction;

use super::{Binary, Error, Function};

/// Every byte of one function's stack frame.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The function, with the frame's size.
    pub function: Function,
    /// From the highest address down. They cover the frame, and only variables overlap.
    pub slots: Vec<Slot>,
}

/// A run of bytes with one use.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Slot {
    /// The distance of its lowest byte from the CFA.
    pub offset: i64,
    /// How far `offset` can be trusted.
    pub base: SlotBase,
    /// In bytes. It is 0 for a part whose size is known only at run time.
    pub size: u64,
    /// What it is for.
    pub kind: SlotKind,
    /// The register whose value on entry is kept here, such as `rbx` or `x19`.
    pub register: Option<&'static str>,
    /// The name of a variable or a parameter, from debug information.
    pub name: Option<String>,
    /// Its type, as the source spells it.
    pub type_name: Option<String>,
    /// The inlined function that the variable belongs to.
    pub inlined_from: Option<String>,
}

/// What a [`Slot`] is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SlotKind {
    /// Where the function returns to. On AArch64, that is the saved x30.
    ReturnAddress,
    /// A register that is kept for the caller.
    SavedRegister,
    /// The stack protector's guard value.
    Canary,
    /// A variable that debug information names.
    Variable,
    /// An argument that stays where the caller put it.
    IncomingArgument,
    /// An argument for a callee.
    OutgoingArgument,
    /// A register's value that is stored and loaded again. Without debug information, it may be a variable.
    Spill,
    /// The 32 bytes that a Windows x64 caller provides for its callee.
    HomeArea,
    /// The argument registers, stored for `va_arg`.
    RegisterSaveArea,
    /// The most bytes that realigning sp can skip.
    AlignmentGap,
    /// Used, but nothing says for what.
    Unnamed,
    /// Never touched, and out of reach of the pointers into the frame.
    Padding,
}

/// How far the offset of a [`Slot`] can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SlotBase {
    /// It is exact.
    Cfa,
    /// The slot is below a realignment, and the offset assumes the widest gap.
    Aligned,
    /// The slot is below a part of run-time size, and the offset assumes that this part is empty.
    Dynamic,
}

impl Binary {
    /// The frame of one function. Only that function and what it calls are analysed.
    ///
    /// `function` is a symbol, a demangled name, the last part of one where that is unique, or the text of a
    /// [`Place`](crate::Place).
    ///
    /// # Errors
    ///
    /// [`NotFound`](crate::ErrorKind::NotFound), unless `function` names exactly one function.
    pub fn frame(&self, function: &str) -> Result<Frame, Error> {
        let function = self.find(function)?;
        Ok(self.with_program(|program| {
            let analysis = program.analyse(function);
            Frame {
                function: Function::of(ListedFunction::of(program, &analysis)),
                slots: inner::Frame::of(program, &analysis, Some(&self.debug)).slots.into_iter().map(slot).collect(),
            }
        }))
    }
}

fn slot(slot: inner::Slot) -> Slot {
    Slot {
        offset: slot.offset.0,
        base: mirror!(slot.base, SlotBase: Cfa Aligned Dynamic),
        size: slot.size.0,
        kind: mirror!(slot.kind, SlotKind: ReturnAddress SavedRegister Canary Variable IncomingArgument OutgoingArgument
            Spill HomeArea RegisterSaveArea AlignmentGap Unnamed Padding),
        register: slot.register,
        name: slot.name,
        type_name: slot.type_name,
        inlined_from: slot.inlined_from,
    }
}
