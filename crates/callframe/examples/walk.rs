//! Starts a Linux program, and prints its stack once it waits for something: `cargo run --example walk -- sleep 5`.
//!
//! The registers and the memory come from /proc. A profiler would take them from a sample instead.

use std::error::Error;
use std::fs::{self, File};
use std::io::{Read, Seek, SeekFrom};
use std::process::{Child, Command};
use std::time::Duration;

use callframe::{LoadedFile, Registers, Walker};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let mut arguments = std::env::args_os().skip(1);
    let mut child =
        Command::new(arguments.next().ok_or("usage: walk PROGRAM [ARGUMENT...]")?).args(arguments).spawn()?;
    let printed = print_stack(&mut child);
    child.kill()?;
    child.wait()?;
    printed
}

fn print_stack(child: &mut Child) -> Result<()> {
    let registers = wait_until_asleep(child)?;
    let walker = walker_for(child.id())?;
    let mut memory = File::open(format!("/proc/{}/mem", child.id()))?;
    let stack = walker.walk(&registers, |address, buffer| {
        memory.seek(SeekFrom::Start(address)).and_then(|_| memory.read_exact(buffer)).is_ok()
    })?;
    for frame in &stack.frames {
        println!("{:#x}  {}", frame.pc, walker.function_name(frame).as_deref().unwrap_or("??"));
    }
    if let Some(reason) = stack.stopped_because {
        println!("stopped: {reason}");
    }
    Ok(())
}

/// For a task that sleeps in a system call, /proc/PID/syscall ends with sp and pc.
fn wait_until_asleep(child: &mut Child) -> Result<Registers> {
    while child.try_wait()?.is_none() {
        if fs::read_to_string(format!("/proc/{}/status", child.id()))?.contains("State:\tS") {
            let call = fs::read_to_string(format!("/proc/{}/syscall", child.id()))?;
            if let [.., sp, pc] = call.split_whitespace().collect::<Vec<_>>()[..] {
                return Ok(Registers::new(hex(pc)?, hex(sp)?));
            }
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Err("the program ended without waiting".into())
}

fn walker_for(pid: u32) -> Result<Walker> {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps"))?;
    let executable = fs::read_link(format!("/proc/{pid}/exe"))?;
    let (mut program, mut libraries) = (None, Vec::new());
    for line in maps.lines() {
        let Some(path) = line.find('/').map(|at| &line[at..]) else { continue };
        let [range, _, "00000000", ..] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        let file = LoadedFile::new(path, hex(range.split('-').next().unwrap_or_default())?);
        if executable.as_os_str() == path {
            program.get_or_insert(file);
        } else if path.contains(".so") {
            libraries.push(file);
        }
    }
    Ok(Walker::new(program.ok_or("the program is not mapped")?, libraries)?)
}

fn hex(text: &str) -> Result<u64> {
    Ok(u64::from_str_radix(text.trim_start_matches("0x"), 16)?)
}
