//! Running processes, which must come through unharmed.

use super::*;

fn signal(running: &Running, name: &str) {
    tool("sh", &[&"-c", &format!("kill -{name} {}", running.pid())]);
}

fn own_stacks(running: &Running) -> Vec<String> {
    let backtrace = json("backtrace", &[&"--pid", &running.pid()]);
    items(&backtrace["threads"]).iter().map(|thread| own("crashes.c", &names(thread))).collect()
}

#[test]
fn every_thread_is_walked_and_runs_on() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", NO_TABLES);
    let mut running = Running::start(&crasher.program);
    // The program is read through the process, so it need not exist any more.
    std::fs::remove_file(&crasher.program).unwrap();
    assert_eq!(own_stacks(&running), ["start_two waiting main", "idler", "announcer"]);
    signal(&running, "USR2");
    running.await_line();
}

#[test]
fn a_process_runs_on_after_an_error() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-O1");
    let mut running = Running::start(&crasher.program);
    let other = env!("CARGO_BIN_EXE_callframe");
    callframe(&[&"backtrace", &"--pid", &running.pid(), &"--exe", &other]).expect_status(2).expect_stderr("--exe");
    signal(&running, "USR2");
    running.await_line();
}

#[test]
fn a_stopped_process_stays_stopped() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-O1");
    let running = Running::start(&crasher.program);
    signal(&running, "STOP");
    running.await_states("T");
    assert_eq!(own_stacks(&running)[0], "start_two waiting main");
    running.await_states("T");
}

#[test]
fn a_refusal_is_explained() {
    let crasher = Crasher::build(Compiler::Host, "crashes.c", "-O1");
    let running = Running::start(&crasher.program);
    let (_process, _hold) = callframe_core::process::live::stop(running.0.id()).unwrap();
    callframe(&[&"backtrace", &"--pid", &running.pid()]).expect_status(2).expect_stderr("is already tracing it");
    // Linux allows no id this large.
    callframe(&[&"backtrace", &"--pid", &"99999999"]).expect_status(2).expect_stderr("no such process");
}

#[test]
fn the_library_walks_a_copy_of_the_stack() {
    use callframe::{LoadedFile, Registers, Walker};
    use callframe_core::base::units::Address;
    use callframe_core::process::{Memory, MemoryBlock};

    let crasher = Crasher::build(Compiler::Host, "crashes.c", &format!("-static {NO_TABLES}"));
    let running = Running::start(&crasher.program);
    let (process, hold) = callframe_core::process::live::stop(running.0.id()).unwrap();
    let registers = &process.threads[0].registers;
    let start = registers.sp(process.arch).unwrap();
    let top = process.mappings.iter().find(|mapping| mapping.range.contains(&start)).unwrap().range.end;
    let bytes = &process.memory.bytes(start, (top - start) as usize).unwrap();
    drop(hold);

    let walker = Walker::new(LoadedFile::new(&crasher.program, process.mappings[0].range.start.0), []).unwrap();
    let name = |register| callframe_core::isa::of(process.arch).register_name(register);
    let known = Registers::new(registers.pc.0, start.0);
    let known = registers.iter().fold(known, |known, (register, value)| known.with(name(register), value));
    let copy = MemoryBlock { start, bytes };
    let stack = walker.walk(&known, |address, buffer| copy.read(Address(address), buffer).is_some()).unwrap();
    assert!(stack.complete, "{stack:?}");
    running.await_states("S");
    let thread = json("backtrace", &[&"--pid", &running.pid()])["threads"][0].take();
    let expected: Vec<u64> = real_frames(&thread).map(|frame| address(&frame["pc"])).collect();
    assert_eq!(stack.frames.iter().map(|frame| frame.pc).collect::<Vec<_>>(), expected);
}
