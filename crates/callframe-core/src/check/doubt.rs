//! Why a function could not be decided.

use crate::analysis::GapReason;
use crate::base::Address;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub address: Address,
    pub reason: DoubtReason,
    /// The name of the exception that put it in the place of a finding.
    pub exception: Option<&'static str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DoubtReason {
    #[error(transparent)]
    Gap(GapReason),
    #[error("it is the entry point, which no function calls")]
    EntryPoint,
    #[error("Go code keeps a convention of its own")]
    Go,
    #[error("it leaves the direction flag set for its callers to clear")]
    DirectionLeft,
    #[error("the whole file keeps a smaller stack alignment, which is reported once")]
    SmallerAlignment,
    #[error("if {callee} returns, {sp} is wrong; if it never does, declare that")]
    MayReturn { callee: String, sp: &'static str },
    #[error("the stack balances only if {callee} pops {bytes} bytes; check its file too, or declare its convention")]
    MayNotPop { callee: String, bytes: i32 },
    #[error("it jumps to an unknown address, by pushing it and returning")]
    JumpByReturn,
    #[error("sp is not known at this exit")]
    UnknownSp,
    #[error("sp moves by amounts that are known only at run time")]
    DynamicSp,
    #[error("whether this exit is right depends on too many conditions")]
    TooManyConditions,
    #[error("too many paths differ in what they save")]
    TooManyPaths,
    #[error("the function returns through a register that its caller sets")]
    OtherLink,
    #[error("the return address is lost in a way that is not followed")]
    LostReturnAddress,
    #[error("{0} may be restored in a way that is not followed")]
    MayBeRestored(String),
    #[error("whether {callee} preserves {registers} is not certain")]
    CalleeMayPreserve { callee: String, registers: String },
    /// An exception whose reason never varies.
    #[error("{0}")]
    Stated(&'static str),
}

impl DoubtReason {
    pub(super) fn at(self, address: Address) -> Doubt {
        Doubt { address, reason: self, exception: None }
    }
}
