//! A skim must say what the fixpoint says, on the system's own libraries.

use std::path::Path;

use callframe_core::analysis::{Analysis, Exit, Options, Program, Skimmer};
use callframe_core::base::units::{Address, ByteSize, CfaOffset};
use callframe_core::image;
use rayon::prelude::*;

/// Each call's site, with sp there and whether it is a tail call.
fn calls(analysis: &Analysis) -> Vec<(Address, Option<CfaOffset>, bool)> {
    let calls = analysis.graph.reached().filter_map(|(id, block)| {
        let (Exit::Call(call) | Exit::TailCall(call)) = &block.exit else { return None };
        Some((analysis.graph.last(id)?.address, call.sp.as_cfa_offset(), matches!(block.exit, Exit::TailCall(_))))
    });
    let mut calls: Vec<_> = calls.collect();
    calls.sort();
    calls
}

fn assert_agrees(path: &str) {
    let (mut skimmed, mut total) = (0, 0);
    for image in image::open(Path::new(path)).unwrap() {
        let image = image.unwrap();
        let program = Program::new(&image, Options::default());
        let functions = program.functions().all();
        let agreed = functions.par_iter().map_init(
            || Skimmer::new(&program),
            |skimmer, &function| {
                let Some(outline) = skimmer.skim(function) else { return 0 };
                let (analysis, at) = (program.analyse(function), (path, program.name_at(function.address)));
                let facts = (analysis.frame_size, analysis.is_complete(), analysis.dynamic, analysis.red_zone);
                assert_eq!((outline.frame_size, true, false, ByteSize(0)), facts, "{at:?}");
                let outlined: Vec<_> = outline.calls.iter().map(|it| (it.site, Some(it.sp), it.is_tail)).collect();
                assert_eq!(outlined, calls(&analysis), "{at:?}");
                1
            },
        );
        (skimmed, total) = (skimmed + agreed.sum::<usize>(), total + functions.len());
    }
    assert!(skimmed > total / 2, "{path}: only {skimmed} of {total} functions have an outline");
}

#[test]
#[ignore = "needs Debian's libraries for three targets"]
fn outlines_agree_with_the_fixpoint() {
    [
        "/usr/lib/x86_64-linux-gnu/libc.so.6",
        "/usr/lib/x86_64-linux-gnu/libstdc++.so.6",
        "/usr/lib/llvm-19/bin/llvm-objdump",
        "/usr/aarch64-linux-gnu/lib/libc.so.6",
        "/usr/lib/gcc/x86_64-linux-gnu/12/libgomp.a",
        "/usr/lib/gcc/x86_64-w64-mingw32/12-win32/libgomp-1.dll",
    ]
    .into_iter()
    .for_each(assert_agrees);
}
