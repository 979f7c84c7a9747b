//! Any text as C declarations, laid out and placed for one of the targets.

#![no_main]

use callframe_core::abi::parse::Declarations;
use callframe_core::abi::{placement, triple, types};

libfuzzer_sys::fuzz_target!(|source: &str| {
    let (_, target) = triple::TARGETS[source.len() % triple::TARGETS.len()];
    if let Ok(declarations) = Declarations::parse(source, target) {
        types::records_in(declarations.model, &declarations.records);
        for function in &declarations.functions {
            drop(placement::place(function, target, placement::CallOptions::default()));
        }
    }
});
