//! Checks files as one link, and fails unless every function is verified: `cargo run --example check -- FILE...`.

use std::process::ExitCode;

use callframe::{Binary, Verdict};

fn main() -> Result<ExitCode, callframe::Error> {
    let mut binaries = Vec::new();
    for path in std::env::args_os().skip(1) {
        for member in Binary::open_all(path)? {
            binaries.push(member?);
        }
    }
    let mut status = ExitCode::SUCCESS;
    for function in callframe::check_link(&binaries).into_iter().flatten() {
        println!("{}: {:?}", function.name, function.verdict);
        for finding in &function.findings {
            println!("  {} [{}] {}", finding.place, finding.rule, finding.message);
        }
        for doubt in &function.doubts {
            println!("  {} {}", doubt.place, doubt.reason);
        }
        if function.verdict != Verdict::Verified {
            status = ExitCode::FAILURE;
        }
    }
    Ok(status)
}
