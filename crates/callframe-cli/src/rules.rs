//! The names of `check`'s rules, as users write them in commands and files.

use callframe_core::base::suggest;
use callframe_core::check::Rule;

/// What an allow entry or a baseline calls a function's being undecided, in place of a rule.
pub const UNDECIDED: &str = "undecided";

pub fn names() -> impl Iterator<Item = &'static str> {
    Rule::ALL.iter().map(|rule| rule.name())
}

/// The message for a name that is not among those `known`.
pub fn unknown(name: &str, known: impl Iterator<Item = &'static str>) -> String {
    let remedy = suggest::question(&suggest::near(name, known));
    format!("there is no rule `{name}`; {}", remedy.as_deref().unwrap_or("`callframe explain` lists the rules"))
}
