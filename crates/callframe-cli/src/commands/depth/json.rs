//! The JSON output of `depth`, which adds to each step and gap the file that holds it.

use callframe_core::depth::{CallGraph, DepthGap, GraphPlace, PathStep, Root};
use schemars::JsonSchema;
use serde::Serialize;

use crate::budget::Breach;
use crate::input::Holder;

/// The output of `depth`.
#[derive(Serialize, JsonSchema)]
pub struct DepthReport<'a> {
    roots: Vec<PlacedRoot<'a>>,
    /// The budgets that do not hold.
    breaches: &'a [Breach],
}

#[derive(Serialize, JsonSchema)]
struct PlacedRoot<'a> {
    #[serde(flatten)]
    root: &'a Root<'a>,
    /// The calls that go deepest. Their `bytes` add up to `depth`.
    path: Vec<JsonInFile<'a, PathStep<'a>>>,
    gaps: Vec<JsonInFile<'a, DepthGap>>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "InFile{T}")]
struct JsonInFile<'a, T> {
    #[serde(flatten)]
    item: &'a T,
    /// The file that holds the function, or null if it is external.
    path: Option<&'a str>,
    /// The member of an archive, or the slice of a universal file.
    member: Option<&'a str>,
}

impl<'a> DepthReport<'a> {
    /// `files` has an entry for each of the graph's programs.
    pub fn of(graph: &CallGraph, roots: &'a [Root], breaches: &'a [Breach], files: &'a [Holder]) -> Self {
        let place = |root: &'a Root| PlacedRoot {
            root,
            path: root.path.iter().map(|step| JsonInFile::of(step, graph.node(step.id).origin, files)).collect(),
            gaps: root.gaps.iter().map(|&gap| JsonInFile::of(gap, Some(gap.site), files)).collect(),
        };
        Self { roots: roots.iter().map(place).collect(), breaches }
    }
}

impl<'a, T> JsonInFile<'a, T> {
    fn of(item: &'a T, origin: Option<GraphPlace>, files: &'a [Holder]) -> Self {
        let file = origin.map(|origin| &files[origin.file]);
        Self { item, path: file.map(|file| &*file.path), member: file.and_then(|file| file.member.as_deref()) }
    }
}
