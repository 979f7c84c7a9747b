//! The rules, and how serious it is to break one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A rule of a calling convention.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// A callee-saved register has lost its entry value at a return or tail call.
    ClobberedRegister,
    /// sp is not where the caller expects it at a return or tail call.
    UnbalancedStack,
    /// sp is misaligned at a call to a function that may depend on alignment.
    MisalignedCall,
    /// The return goes somewhere other than the caller.
    ReturnAddress,
    /// Live data lies below sp, where nothing protects it.
    BelowStackPointer,
    /// A Windows x64 call has no home area, or the caller keeps live data in it.
    ShadowSpace,
    /// A register that a call may have changed is used after it.
    StaleRegister,
    /// A caller and its callee disagree on where an argument is, or on who pops it.
    ArgumentMismatch,
    /// A System V AMD64 variadic function is called without a valid count in al.
    VariadicCount,
    /// The direction flag is set at a call or return.
    DirectionFlag,
    /// The unwind table says something false.
    UnwindMismatch,
    /// MMX or x87 state is left behind at a return.
    FpuState,
    /// A floating-point control register is left changed.
    ControlRegister,
    /// A register that the platform reserves is written.
    ReservedRegister,
    /// A misaligned sp is the base of an AArch64 load or store.
    MisalignedBase,
    /// A Windows frame skips a page with no probe.
    MissingProbe,
    /// A function needs unwind information and has none.
    MissingUnwind,
}

impl Rule {
    /// Every rule.
    pub const ALL: &[Self] = &[
        Self::ClobberedRegister,
        Self::UnbalancedStack,
        Self::MisalignedCall,
        Self::ReturnAddress,
        Self::BelowStackPointer,
        Self::ShadowSpace,
        Self::StaleRegister,
        Self::ArgumentMismatch,
        Self::VariadicCount,
        Self::DirectionFlag,
        Self::UnwindMismatch,
        Self::FpuState,
        Self::ControlRegister,
        Self::ReservedRegister,
        Self::MisalignedBase,
        Self::MissingProbe,
        Self::MissingUnwind,
    ];

    /// The name in output and configuration.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ClobberedRegister => "clobbered-register",
            Self::UnbalancedStack => "unbalanced-stack",
            Self::MisalignedCall => "misaligned-call",
            Self::ReturnAddress => "return-address",
            Self::BelowStackPointer => "below-stack-pointer",
            Self::ShadowSpace => "shadow-space",
            Self::StaleRegister => "stale-register",
            Self::ArgumentMismatch => "argument-mismatch",
            Self::VariadicCount => "variadic-count",
            Self::DirectionFlag => "direction-flag",
            Self::UnwindMismatch => "unwind-mismatch",
            Self::FpuState => "fpu-state",
            Self::ControlRegister => "control-register",
            Self::ReservedRegister => "reserved-register",
            Self::MisalignedBase => "misaligned-base",
            Self::MissingProbe => "missing-probe",
            Self::MissingUnwind => "missing-unwind",
        }
    }

    /// The rule with this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|rule| rule.name() == name)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// How serious a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It is harmless in most programs, or may be intended.
    Warning,
    /// It breaks a caller or a callee.
    Error,
}
