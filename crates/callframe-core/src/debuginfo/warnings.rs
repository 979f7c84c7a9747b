//! What went wrong while debug information was read. None of it stops the analysis.

use std::fmt::Display;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use crate::image::Image;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trouble {
    Damaged,
    Missing,
    Stale,
}

/// Keeps the first warning of each kind, since one cause tends to show in every unit.
pub(super) struct Warnings {
    file: String,
    seen: Mutex<Vec<(Trouble, Option<String>)>>,
}

impl Warnings {
    pub fn about(image: &Image) -> Self {
        let member = image.member().map(|member| format!("({member})")).unwrap_or_default();
        Self { file: format!("{}{member}", image.path().display()), seen: Mutex::default() }
    }

    pub fn damaged(&self, cause: impl Display) {
        self.add(Trouble::Damaged, format!("its debug information is damaged ({cause}), so names may be missing"));
    }

    /// The result, or nothing and a warning.
    pub fn or_default<T: Default>(&self, result: Result<T, impl Display>) -> T {
        result.map_err(|error| self.damaged(error)).unwrap_or_default()
    }

    pub fn missing(&self, name: &str) {
        let remedy = "put that file beside it to see all names";
        self.add(
            Trouble::Missing,
            format!("some of its debug information is in {name}, which was not found; {remedy}"),
        );
    }

    pub fn stale(&self, path: &Path) {
        self.add(Trouble::Stale, format!("{} is damaged or from another build, so it is not used", path.display()));
    }

    pub fn types_elsewhere(&self) {
        let cause = "its types are in the compiler's PDB or a precompiled header, which are not read";
        self.add(Trouble::Missing, format!("{cause}; compile with /Z7 and no /Yu, or name the linked file"));
    }

    fn add(&self, trouble: Trouble, text: String) {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if seen.iter().all(|(kind, _)| *kind != trouble) {
            seen.push((trouble, Some(format!("{}: {text}", self.file))));
        }
    }

    pub fn take(&self) -> Vec<String> {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        seen.iter_mut().filter_map(|(_, text)| text.take()).collect()
    }
}
