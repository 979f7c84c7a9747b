//! What `abi` has worked out, gathered so that targets can stand side by side.

use std::collections::{HashMap, HashSet};

use callframe_core::abi::placement::PlacedCall;
use callframe_core::abi::types::RecordLayout;

use crate::failures::Failures;

/// Each function and each record, with an entry for each target that has it.
#[derive(Default)]
pub struct Answer {
    pub calls: Groups<PlacedCall>,
    pub types: Groups<RecordLayout>,
    pub failures: Failures,
    seen_types: HashSet<(String, Option<&'static str>)>,
}

impl Answer {
    pub fn add_types(&mut self, layouts: Vec<RecordLayout>) {
        // Anonymous records share a name, so their turn among those of that name tells them apart.
        let mut turns = HashMap::new();
        for layout in layouts {
            let turn = turns.entry(layout.name.clone()).and_modify(|turn| *turn += 1).or_insert(0);
            let key = format!("{} {turn}", layout.name);
            if self.seen_types.insert((key.clone(), layout.target)) {
                self.types.add(key, layout);
            }
        }
    }
}

/// Items gathered by key, in the order in which the keys first come.
pub struct Groups<T> {
    pub groups: Vec<Vec<T>>,
    indexes: HashMap<String, usize>,
}

impl<T> Default for Groups<T> {
    fn default() -> Self {
        Self { groups: Vec::new(), indexes: HashMap::new() }
    }
}

impl<T> Groups<T> {
    pub fn add(&mut self, key: String, item: T) {
        let index = *self.indexes.entry(key).or_insert(self.groups.len());
        self.groups.resize_with(self.indexes.len(), Vec::new);
        self.groups[index].push(item);
    }
}
