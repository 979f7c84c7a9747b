//! `[[convention]]`: a project's own calling conventions, each a known one with some changes.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Mutex;

use callframe_core::abi::Convention;
use callframe_core::abi::triple::TARGETS;
use callframe_core::base::{Bank, ByteSize, Register, RegisterSet, Target};
use callframe_core::isa::{self, Isa, Link};
use serde::Deserialize;
use toml::Spanned;

use crate::values;

const MOST_BYTES: u64 = 4096;

type RegisterNames = Spanned<Vec<Spanned<String>>>;
/// What is wrong, and where in the file.
type Mistake = (Range<usize>, String);

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct OwnConvention {
    pub name: Spanned<String>,
    base: Spanned<String>,
    preserved: Option<RegisterNames>,
    arguments: Option<RegisterNames>,
    results: Option<RegisterNames>,
    stack_alignment: Option<Spanned<u64>>,
    red_zone: Option<Spanned<u64>>,
    #[serde(skip)]
    built: Mutex<HashMap<Target, Option<&'static Convention>>>,
}

impl OwnConvention {
    pub fn check(&self) -> Result<(), Mistake> {
        let (known, name, base) = (values::convention_ids(), self.name.get_ref(), self.base.get_ref());
        if name.is_empty() || known.contains(&name.as_str()) {
            return Err((self.name.span(), format!("`{name}` cannot name a new convention; choose another name")));
        }
        let Some(base) = TARGETS.iter().find_map(|(_, model)| Convention::named(base, model.0)) else {
            return Err((
                self.base.span(),
                format!("there is no convention `{base}` to start from; choose one of {}", known.join(", ")),
            ));
        };
        self.derive(base).map(drop)
    }

    /// The convention for a target, if its base is for that instruction set.
    pub fn on(&self, target: Target) -> Option<&'static Convention> {
        // Conventions live as long as the program, and there are only a few.
        let build = || Some(&*Box::leak(Box::new(self.derive(Convention::named(self.base.get_ref(), target)?).ok()?)));
        *self.built.lock().ok()?.entry(target).or_insert_with(build)
    }

    fn derive(&self, base: &Convention) -> Result<Convention, Mistake> {
        let (isa, name) = (isa::of(base.arch), &*self.name.get_ref().clone().leak());
        let mut own = Convention { id: name, name, marked_variant: None, wider_variant: None, ..base.clone() };
        let all = |list: Vec<RegisterSet>| list.into_iter().fold(RegisterSet::EMPTY, |all, one| all | one);
        if let Some(names) = &self.preserved {
            own.preserved = all(registers(isa, names)?);
            own.results = own.results - own.preserved;
            let words: Vec<&str> = names.get_ref().iter().map(|it| it.get_ref().as_str()).collect();
            own.preserved_in_words = if words.is_empty() { "the stack pointer" } else { words.join(", ").leak() };
        }
        if let Some(names) = &self.arguments {
            let (integers, vectors): (Vec<Register>, _) =
                registers(isa, names)?.iter().filter_map(|it| it.iter().next()).partition(|it| it.is_general());
            (own.integer_arguments, own.vector_arguments) = (integers.leak(), vectors.leak());
        }
        if let Some(names) = &self.results {
            own.results = all(registers(isa, names)?);
            if let Some(both) = (own.results & own.preserved).iter().next() {
                return Err((
                    names.span(),
                    format!("{} cannot both be preserved and hold a result", isa.register_name(both)),
                ));
            }
            own.integer_result = own
                .results
                .iter()
                .find(|it| it.is_general())
                .filter(|_| !own.results.contains(base.integer_result))
                .unwrap_or(base.integer_result);
        }
        if let Some(alignment) = &self.stack_alignment {
            own.stack_alignment = ByteSize(*alignment.get_ref());
            let least = u64::from(base.arch.word_size());
            if !own.stack_alignment.0.is_power_of_two() || !(least..=MOST_BYTES).contains(&own.stack_alignment.0) {
                return Err((
                    alignment.span(),
                    format!("the alignment must be a power of two from {least} to {MOST_BYTES}"),
                ));
            }
        }
        if let Some(zone) = &self.red_zone {
            own.red_zone = ByteSize(*zone.get_ref());
            if own.red_zone.0 > MOST_BYTES {
                return Err((zone.span(), format!("the red zone may have at most {MOST_BYTES} bytes")));
            }
        }
        Ok(own)
    }
}

/// The parts of each register that a list names, in order. `r12-r15` names four.
fn registers(isa: &dyn Isa, names: &RegisterNames) -> Result<Vec<RegisterSet>, Mistake> {
    let (roles, mut all) = (isa.roles(), Vec::new());
    for entry in names.get_ref() {
        for name in spelled_out(&entry.get_ref().to_ascii_lowercase()) {
            let parts =
                isa.parts_named(&name).filter(|parts| !parts.iter().any(|it| matches!(it.bank(), Bank::Control(_))));
            let parts = parts.ok_or_else(|| {
                (entry.span(), format!("{} has no register `{name}`; give the name of a whole register", isa.arch()))
            })?;
            if parts.iter().any(|it| it == roles.stack_pointer || roles.link == Link::Register(it)) {
                return Err((entry.span(), format!("`{name}` has the same job in every convention, so leave it out")));
            }
            if all.contains(&parts) {
                return Err((entry.span(), format!("`{name}` is in this list twice")));
            }
            all.push(parts);
        }
    }
    Ok(all)
}

fn spelled_out(text: &str) -> Vec<String> {
    let numbered = |name: &'_ str| {
        let stem = name.trim().trim_end_matches(|c: char| c.is_ascii_digit());
        Some((stem.to_owned(), name.trim()[stem.len()..].parse::<u8>().ok()?))
    };
    match text.split_once('-').and_then(|(first, last)| numbered(first).zip(numbered(last))) {
        Some(((stem, first), (same, last))) if stem == same && first <= last => {
            (first..=last).map(|number| format!("{stem}{number}")).collect()
        }
        _ => vec![text.to_owned()],
    }
}
