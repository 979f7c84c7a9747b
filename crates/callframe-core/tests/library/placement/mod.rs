//! Placement against what compilers really do.
//!
//! Each random prototype is compiled and run. The callee starts with its arguments where callframe places them and junk
//! everywhere else, and must see every one, leave its result in the stated place and pop the stated bytes. A variadic
//! function's caller is run too, and stopped at the call. Code for Windows and macOS runs in the same Linux harness.

#![cfg(target_os = "linux")]

mod case;
mod compiled;
mod generate;
mod machine;

use std::process::Command;

use callframe_core::abi::triple::{self, TARGETS};
use callframe_core::abi::types::DataModel;
use callframe_core::base::target::{Arch, Platform, Target};

use case::{Case, SUPPORT};
use compiled::Compiled;
use generate::{Generator, PRELUDE};
use machine::{Harness, run};

const BATCH: usize = 250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Compiler {
    Host,
    Gcc,
    Clang,
}

#[derive(Debug, Default)]
struct Tally {
    agreed: usize,
    /// Those that agreed although callframe warns that the compiler may differ.
    warned_needlessly: usize,
    /// Those that differed where callframe warns of it.
    explained: usize,
    unexplained: usize,
}

/// Runs `count` prototypes through each compiler. Gives the number of unexplained differences.
fn compare(model: DataModel, compilers: &[Compiler], count: usize, avx: bool) -> usize {
    let (target, name) = (model.0, triple::name(model).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let is_host = compilers == [Compiler::Host];
    let linux = triple::name(Target { platform: Platform::Linux, ..target }.into()).unwrap();
    let gcc = if is_host { "cc".into() } else { format!("{linux}-gcc") };
    let mut features = Vec::from_iter((target.arch == Arch::I386).then_some("-msse2"));
    features.extend(avx.then_some("-mavx"));
    let emulator = (target.arch == Arch::Aarch64 && !is_host).then_some("qemu-aarch64");
    let harness = Harness::build(folder.path(), &gcc, &features, emulator);

    let seed = std::env::var("PLACEMENT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut generator = Generator { random: fastrand::Rng::with_seed(seed), model, avx, half: !is_host };
    let cases: Vec<Case> = (0..).filter_map(|number| Case::generate(&mut generator, number)).take(count).collect();
    let (mut unexplained, gcc) = (0, if model.is_mingw() { format!("{name}-gcc") } else { gcc });
    for &compiler in compilers {
        let mut tally = Tally::default();
        for batch in cases.chunks(BATCH) {
            let (source, object) = (folder.path().join("batch.c"), folder.path().join("batch.o"));
            std::fs::write(&source, [PRELUDE, SUPPORT].concat() + &batch.iter().map(Case::source).collect::<String>())
                .unwrap();
            let mut command = Command::new(if compiler == Compiler::Clang { "clang-19" } else { &gcc });
            command.args((compiler == Compiler::Clang).then(|| format!("--target={name}"))).args(&features);
            command.args(["-c", "-O1", "-w", "-ffreestanding", "-fno-stack-protector", "-fno-inline"]);
            // gcc 12 crashes as it describes a realigned frame to Windows.
            command.args(
                model
                    .is_mingw()
                    .then_some(["-fno-asynchronous-unwind-tables", "-fno-unwind-tables"])
                    .into_iter()
                    .flatten(),
            );
            run(command
                .args((target.platform == Platform::Linux).then_some("-fno-pie"))
                .arg(&source)
                .arg("-o")
                .arg(&object));
            let compiled = Compiled::read(&std::fs::read(&object).unwrap());
            let states: Vec<_> = batch.iter().map(|case| case.states(&compiled)).collect();
            let runs = harness.run(&compiled.code, &states.iter().flatten().flatten().cloned().collect::<Vec<_>>());
            let mut runs = &runs[..];
            for (case, states) in batch.iter().zip(states) {
                let placed = states.and_then(|states| case.judge(runs.split_off(..states.len()).unwrap()));
                let warned = compiler != Compiler::Gcc && !case.call.disagreements.is_empty();
                match case.judge_layouts(&compiled).and(placed) {
                    Ok(()) => {
                        tally.agreed += 1;
                        tally.warned_needlessly += usize::from(warned);
                    }
                    Err(_) if warned => tally.explained += 1,
                    Err(difference) => {
                        tally.unexplained += 1;
                        println!("{compiler:?}: {difference}: {}\n", case.command());
                    }
                }
            }
        }
        println!("{name}, {compiler:?}, AVX {avx}: {tally:?}");
        unexplained += tally.unexplained;
    }
    unexplained
}

/// Shares `count` prototypes among the targets. A tenth of those for x86 use AVX.
fn compare_all_targets(count: usize) {
    let mut unexplained = 0;
    for (index, (_, model)) in TARGETS.into_iter().enumerate() {
        let target = model.0;
        let share = (count + index) / TARGETS.len();
        let compilers: &[_] = if target.platform == Platform::Linux {
            &[Compiler::Gcc, Compiler::Clang]
        } else if model.is_mingw() {
            &[Compiler::Gcc]
        } else {
            &[Compiler::Clang]
        };
        let with_avx = if target.arch == Arch::Aarch64 { 0 } else { share / 10 };
        unexplained += compare(model, compilers, share - with_avx, false);
        unexplained += if with_avx > 0 { compare(model, compilers, with_avx, true) } else { 0 };
    }
    assert_eq!(unexplained, 0, "the types that the commands use are:{PRELUDE}");
}

#[test]
fn the_host_compiler_agrees() {
    let host = triple::host().expect("a host that is one of the targets");
    assert_eq!(compare(host, &[Compiler::Host], 100, false), 0, "the types that the commands use are:{PRELUDE}");
}

/// `PLACEMENT_COUNT` and `PLACEMENT_SEED` make it a longer run, or another.
#[test]
#[ignore = "needs clang-19, MinGW, gcc for i686 and AArch64, and qemu-aarch64, on x86-64 with AVX"]
fn gcc_and_clang_agree_on_every_target() {
    compare_all_targets(std::env::var("PLACEMENT_COUNT").map_or(600, |count| count.parse().unwrap()));
}
