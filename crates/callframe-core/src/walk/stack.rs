//! The result of a walk, before anything in it is given a name.

use std::fmt;

use schemars::JsonSchema;
use serde::Serialize;

use crate::base::register::Register;
use crate::base::units::Address;

/// A way to get from a frame to its caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    /// The file's unwind table.
    UnwindTable,
    /// What the function's instructions do to the stack.
    Code,
    /// The chain of saved frame pointers.
    FramePointer,
}

/// How a frame was found from the one below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FoundBy {
    /// It is where the thread stopped.
    Registers,
    /// By the file's unwind table.
    UnwindTable,
    /// By what the instructions do to the stack.
    Code,
    /// By the chain of saved frame pointers.
    FramePointer,
    /// From the registers that the kernel saved when it ran a signal handler.
    Signal,
    /// By searching the stack above a frame that could not be left.
    Scan,
}

impl From<Method> for FoundBy {
    fn from(method: Method) -> Self {
        match method {
            Method::UnwindTable => Self::UnwindTable,
            Method::Code => Self::Code,
            Method::FramePointer => Self::FramePointer,
        }
    }
}

/// One thread's stack.
#[derive(Clone, Debug)]
pub struct Stack {
    /// The innermost comes first.
    pub frames: Vec<Frame>,
    /// Sorted from the innermost frame outwards.
    pub damage: Vec<Damage>,
    /// Why the last frame is the last.
    pub end: End,
}

/// A call that has not returned.
#[derive(Clone, Debug)]
pub struct Frame {
    /// Where the frame will go on: a return address, unless it is `interrupted`.
    pub pc: Address,
    /// Whether it stopped before the instruction at `pc`, and not in a call.
    pub interrupted: bool,
    /// The stack pointer, as it was before the frame's call.
    pub sp: Option<Address>,
    /// The frame pointer register, whatever the function uses it for.
    pub frame_pointer: Option<Address>,
    /// The stack pointer just before the call that made this frame.
    pub cfa: Option<Address>,
    /// How it was found.
    pub found_by: FoundBy,
    /// Whether it lies above a place where the walk broke off and was picked up again.
    pub recovered: bool,
    /// Whether frames are missing between this one and the one below.
    pub after_gap: bool,
    /// Whether the function is certain, but another of its calls fits as well as the one before `pc`.
    pub pc_is_uncertain: bool,
    /// Whether this is the code that a signal handler returns to.
    pub is_signal_return: bool,
}

impl Frame {
    /// An address in the instruction that the frame is at. A return address may already be in the next function.
    pub fn instruction(&self) -> Address {
        if self.interrupted || self.is_signal_return { self.pc } else { self.pc.offset(-1) }
    }

    pub(super) fn activation(&self) -> Option<Activation> {
        Some(Activation { instruction: self.instruction(), cfa: self.cfa? })
    }
}

/// One run of a function, which may have returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activation {
    /// An address in the function: the last that it is known to have reached.
    pub instruction: Address,
    /// The stack pointer just before the call that entered it.
    pub cfa: Address,
}

/// What a slot was meant to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DamagedSlot {
    /// The stack protector's guard value.
    Canary,
    /// The address that the function returns to.
    ReturnAddress,
    /// A register of the caller's.
    SavedRegister,
}

/// A slot that was overwritten.
#[derive(Clone, Debug)]
pub struct Damage {
    /// What it should hold.
    pub slot: DamagedSlot,
    /// Which register, for a saved one.
    pub register: Option<Register>,
    /// Where it is. That may be unknown once its function has returned.
    pub address: Option<Address>,
    /// What it holds.
    pub value: u64,
    /// The run of a function that it belongs to.
    pub owner: Option<Activation>,
}

/// Why a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The last frame is the thread's first, so the walk is whole.
    Outermost,
    /// The last frame is in no file that can be read.
    UnknownCode,
    /// No method that was allowed knows the last frame's shape.
    NoRule,
    /// The last frame is found from a register whose value is lost or wrong.
    LostRegister,
    /// The last function never returns, and did not keep its return address.
    LostReturnAddress,
    /// The frame pointer of the last frame points at no further frame.
    EndOfChain,
    /// The memory at this address was not kept.
    Unreadable(Address),
    /// This value stands where the return address should, and cannot be it.
    BadReturnAddress(Address),
    /// The frames go round in a circle, or there are more than any stack could hold.
    Endless,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outermost => f.write_str("it is the thread's first frame"),
            Self::UnknownCode => f.write_str("its code is in no file that can be read"),
            Self::NoRule => f.write_str("the shape of its frame is not known"),
            Self::LostRegister => f.write_str("the register that its frame is found from is lost or points elsewhere"),
            Self::LostReturnAddress => f.write_str("it did not keep its return address"),
            Self::EndOfChain => f.write_str("its frame pointer leads to no further frame"),
            Self::Unreadable(address) => write!(f, "the memory at {address} cannot be read"),
            Self::BadReturnAddress(Address(0)) => {
                f.write_str("its return address is zero, so it began this stack or was overwritten")
            }
            Self::BadReturnAddress(address) => write!(f, "{address} follows no call that could have led to it"),
            Self::Endless => f.write_str("the frames do not come to an end"),
        }
    }
}
