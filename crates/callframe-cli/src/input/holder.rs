//! Says which binary a function is in.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;

use super::Input;

#[derive(Serialize, JsonSchema)]
pub struct Holder {
    /// The file that was named, or the one under a folder that was.
    pub path: String,
    /// The member of an archive, or the slice of a universal file.
    pub member: Option<String>,
}

impl Holder {
    pub fn of(input: &Input) -> Self {
        Self { path: input.path.display().to_string(), member: input.image.member().map(String::from) }
    }

    /// What the user needs besides the path that they `named`.
    pub fn within(&self, named: &Path) -> Option<String> {
        match (Path::new(&self.path) == named, &self.member) {
            (true, member) => member.clone(),
            (false, Some(member)) => Some(format!("{}({member})", self.path)),
            (false, None) => Some(self.path.clone()),
        }
    }
}
