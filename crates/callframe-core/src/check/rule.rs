//! The rules, and how serious it is to break one.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! rules {
    ($($rule:ident $name:literal $file:literal,)*) => {
        /// A rule of a calling convention.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "kebab-case")]
        pub enum Rule { $($rule,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$rule,)*];

            /// The name in output and configuration.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$rule => $name,)* }
            }

            /// The whole explanation, as Markdown.
            pub const fn markdown(self) -> &'static str {
                match self { $(Self::$rule => include_str!(concat!("rules/", $file, ".md")),)* }
            }
        }
    };
}

rules! {
    ClobberedRegister "clobbered-register" "clobbered_register",
    UnbalancedStack "unbalanced-stack" "unbalanced_stack",
    MisalignedCall "misaligned-call" "misaligned_call",
    ReturnAddress "return-address" "return_address",
    BelowStackPointer "below-stack-pointer" "below_stack_pointer",
    ShadowSpace "shadow-space" "shadow_space",
    StaleRegister "stale-register" "stale_register",
    ArgumentMismatch "argument-mismatch" "argument_mismatch",
    VariadicCount "variadic-count" "variadic_count",
    DirectionFlag "direction-flag" "direction_flag",
    UnwindMismatch "unwind-mismatch" "unwind_mismatch",
    FpuState "fpu-state" "fpu_state",
    ControlRegister "control-register" "control_register",
    ReservedRegister "reserved-register" "reserved_register",
    MisalignedBase "misaligned-base" "misaligned_base",
    MisalignedAccess "misaligned-access" "misaligned_access",
    MissingProbe "missing-probe" "missing_probe",
    MissingUnwind "missing-unwind" "missing_unwind",
    MissingLandingPad "missing-landing-pad" "missing_landing_pad",
    MissingVzeroupper "missing-vzeroupper" "missing_vzeroupper",
    UnsetRead "unset-read" "unset_read",
    PrototypeMismatch "prototype-mismatch" "prototype_mismatch",
}

impl Rule {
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
