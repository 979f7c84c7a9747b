//! The habits of compilers and linkers: what their names and sections say about the code.

use super::{Binding, Image, Kind, Symbol};
use crate::target::Platform;
use crate::units::Address;

/// The name of the function that a compiler split this part from: `f.cold`, `f.cold.1`, `f.__part.2`.
pub fn parent_name(symbol: &str) -> Option<&str> {
    let stem = symbol.trim_end_matches(|c: char| c.is_ascii_digit());
    let stem = if stem.len() < symbol.len() { stem.strip_suffix('.')? } else { stem };
    [".cold", ".__part", ".eh"].into_iter().find_map(|suffix| stem.strip_suffix(suffix))
}

impl Image {
    /// Whether `symbol` names code that was split off a function, and still runs in its frame.
    pub fn names_a_part(&self, symbol: &Symbol) -> bool {
        // Apple's compiler outlines cold code as real functions, under the names that others give to parts.
        self.target.platform != Platform::Apple
            && symbol.binding == Binding::Local
            && parent_name(self.name(symbol)).is_some()
    }

    /// Whether `symbol` names the variable that the stack protector copies into each frame.
    pub fn names_the_canary(&self, symbol: &str) -> bool {
        ["__stack_chk_guard", "__security_cookie", "__guard_local"].contains(&self.plain_name(symbol))
    }

    /// Whether no function is left to be found. An object names all of its own, and Apple's linker lists them.
    pub fn lists_every_function(&self) -> bool {
        self.kind == Kind::Object || (self.target.platform == Platform::Apple && !self.function_starts.is_empty())
    }

    /// Whether a compiler wrote its name into the file, as assemblers do not.
    pub fn is_signed_by_a_compiler(&self) -> bool {
        self.has_debug_section(".comment")
    }

    /// Whether `address` is among the constants where a compiler puts its jump tables.
    pub fn is_among_constants(&self, address: Address) -> bool {
        self.section_at(address).is_some_and(|section| section.name == ".rodata")
    }
}
