//! Where gdb has all that it needs, the two must agree on every frame of every thread.

use std::collections::BTreeMap;

use super::*;

/// The pc of each real frame, by thread.
type Counters = BTreeMap<u64, Vec<u64>>;

fn by_gdb(target: Arguments) -> Counters {
    let script = fixture("backtrace/frames.py");
    let output = tool("gdb", &[&[&"-nx" as _, &"-batch" as _, &"-x" as _, &script as _], target].concat());
    let thread = |line: &str| {
        let mut numbers = line.strip_prefix("frames ")?.split(' ').map(|number| number.parse().unwrap());
        Some((numbers.next()?, numbers.collect()))
    };
    output.lines().filter_map(thread).collect()
}

fn by_callframe(arguments: Arguments) -> Counters {
    let thread = |thread: &Value| {
        assert_eq!(thread["complete"], true, "{thread:#}");
        (thread["id"].as_u64().unwrap(), real_frames(thread).map(|frame| address(&frame["pc"])).collect())
    };
    items(&json("backtrace", arguments)["threads"]).iter().map(thread).collect()
}

#[test]
#[ignore = "needs gdb and core files"]
fn a_threaded_program_that_crashes_in_a_signal_handler() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-O2 -g -pie");
    for (way, threads) in [("threads", 3), ("clocking", 1)] {
        let core = crasher.crash(way);
        let expected = by_gdb(&[&crasher.program, &core]);
        assert_eq!(expected.len(), threads);
        assert_eq!(by_callframe(&[&"--core", &core]), expected);
    }
}

#[test]
#[ignore = "needs gdb"]
fn a_live_process_and_its_gcore() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-O2 -g -pie");
    let running = Running::start(&crasher.program);
    let expected = by_gdb(&[&"-p", &running.pid()]);
    assert_eq!(expected.len(), 3);
    running.await_states("S");
    assert_eq!(by_callframe(&[&"--pid", &running.pid()]), expected);

    running.await_states("S");
    crasher.scratch.shell(&format!("gcore -o dump {0} && mv dump.{0} dump", running.pid()));
    assert_eq!(by_callframe(&[&"--core", &crasher.scratch.path("dump")]), expected);
}

#[test]
#[ignore = "needs gdb, g++ and core files"]
fn an_uncaught_exception_and_a_panic() {
    let scratch = Scratch::new();
    for (compiler, source, inlined) in
        [("g++ -O2", "throws.cpp", "::at("), ("rustc -O -Cpanic=abort", "panics.rs", "closure")]
    {
        let source = fixture(&format!("backtrace/{source}"));
        scratch.shell(&format!("{compiler} -g {} -o program", source.display()));
        scratch.shell("ulimit -c unlimited; RUST_BACKTRACE=0 ./program || mv core* dump");
        let (program, core) = (scratch.path("program"), scratch.path("dump"));
        let crashed = json("backtrace", &[&"--core", &core])["threads"][0].take();
        let counters: Vec<u64> = real_frames(&crashed).map(|frame| address(&frame["pc"])).collect();
        assert_eq!(counters, by_gdb(&[&program, &core])[&crashed["id"].as_u64().unwrap()]);
        let is_it = |frame: &Value| frame["inlined"] == true && frame["function"].as_str().unwrap().contains(inlined);
        assert!(items(&crashed["frames"]).iter().any(is_it), "{crashed:#}");
    }
}
