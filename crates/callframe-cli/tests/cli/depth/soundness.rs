//! Bounds against the stack that seeded random programs really use.
//!
//! A program paints the stack, runs its root, and looks for the lowest byte that changed. Every call in it is made, so
//! the bound can be reached.

use std::fmt::Write;

use fastrand::Rng;

use crate::support::{Compiler, Scratch, items, json};

const FUNCTIONS: usize = 10;
const RECURSION_LIMIT: usize = 3;
const MOST_ALLOCATED: usize = 256;

const PRELUDE: &str = "
#include <stdio.h>
#define KEEP __attribute__((noinline))
volatile long sink, zero;
struct wide { long words[9]; };
KEEP void touch(volatile char *bytes, long size) { bytes[0] = 1; bytes[size - 1] = 1; }
";

/// The buffer is far below `main`'s frame, and no call is made while it is painted or searched.
const MAIN: &str = "
char *top;
KEEP void root(void) { top = __builtin_dwarf_cfa(); f0(1); sink++; }
KEEP void reserve(void) { char bytes[300000]; touch(bytes, sizeof bytes); }
KEEP long measure(void) {
    volatile char *here = __builtin_frame_address(0), *at;
    for (at = here - 250000; at < here - 256; at++) *at = 0x5a;
    root();
    for (at = here - 250000; *at == 0x5a; at++) {}
    return top - (char *)at;
}
int main(void) { reserve(); printf(\"%ld\\n\", measure()); return 0; }
";

/// A C program, and the configuration that closes its gaps.
fn generate(random: &mut Rng) -> (String, String) {
    let (mut source, mut config) = (PRELUDE.to_owned(), "version = 1\n".to_owned());
    source += &format!("KEEP void f{FUNCTIONS}(long n) {{ volatile char leaf[100]; leaf[zero] = n; leaf[0] = n; }}\n");
    for at in (0..FUNCTIONS).rev() {
        let size = [random.usize(1..64), random.usize(64..1000), random.usize(1000..9000)][random.usize(..3)];
        let mut body = match random.usize(..6) {
            0 => format!("_Alignas(64) char b[{size}]; touch(b, {size});"),
            1 => {
                let limit = MOST_ALLOCATED + 32;
                writeln!(config, "[[dynamic-frame]]\nfunction = 'f{at}'\nlimit = {limit}").unwrap();
                format!("char b[zero + {MOST_ALLOCATED}]; touch(b, 1);")
            }
            2 => format!("{{ char b[{size}]; touch(b, {size}); }}"),
            _ => format!("char b[{size}]; touch(b, {size});"),
        };
        for call in 0..random.usize(1..3) {
            let [one, other] = [(); 2].map(|()| random.usize(at + 1..=FUNCTIONS.min(at + 3)));
            let name = format!("x{at}_{call}");
            let (declaration, statement) = match random.usize(..5) {
                0 => (
                    format!("static void (*const {name}[])(long) = {{f{one}, f{other}}};"),
                    format!("{name}[zero & 1](n); {name}[~zero & 1](n);"),
                ),
                1 => (
                    format!("KEEP void {name}(struct wide w) {{ f{one}(w.words[zero]); sink++; }}"),
                    format!("{name}((struct wide){{{{n}}}});"),
                ),
                2 => {
                    writeln!(config, "[[recursion]]\nfunction = '{name}'\nlimit = {RECURSION_LIMIT}").unwrap();
                    let turn = format!("char b[80]; touch(b, 80); if (n > 1) {name}(n - 1); else f{one}(n); sink++;");
                    (format!("KEEP void {name}(long n) {{ {turn} }}"), format!("{name}(zero + {RECURSION_LIMIT});"))
                }
                3 => (
                    format!("static inline void {name}(long n) {{ char b[150]; touch(b, 150); f{one}(n); }}"),
                    format!("{name}(n);"),
                ),
                _ => (String::new(), format!("f{one}(n);")),
            };
            writeln!(source, "{declaration}").unwrap();
            body += &statement;
        }
        let last = if random.bool() { "sink++;" } else { "" };
        writeln!(source, "KEEP void f{at}(long n) {{ {body} {last} }}").unwrap();
    }
    (source + MAIN, config)
}

/// The bytes by which the bound exceeds the measured use, and that use. There is none if a gap is left.
fn slack(compiler: Compiler, level: &str, seed: u64) -> Option<(u64, u64)> {
    let scratch = Scratch::new();
    let (source, config) = generate(&mut Rng::with_seed(seed));
    let program =
        scratch.program(compiler, &[&scratch.write("random.c", &source)], &format!("{level} -fno-stack-protector"));
    let used: u64 = compiler.run(&program).expect_status(0).stdout.trim().parse().unwrap();
    let root = &json("depth", &[&program, &"root", &"--config", &scratch.write("callframe.toml", config)])["roots"][0];
    let (bound, context) =
        (root["depth"].as_u64().unwrap(), format!("{compiler:?} {level}, seed {seed}: {root}\n{source}"));
    if root["bounded"] == false {
        // A table's address may be spilled where a pointer into the frame could reach it, and memcpy is assembly.
        assert!(
            items(&root["gaps"]).iter().all(|gap| gap["kind"] == "indirect_call" || gap["kind"] == "undecided"),
            "{context}"
        );
        return None;
    }
    assert!(used <= bound, "the run used {used} bytes: {context}");
    assert!(bound <= used + used / 10 + 256, "the run used only {used} bytes: {context}");
    Some((bound - used, used))
}

#[test]
fn bounds_hold_on_the_host() {
    for (seed, level) in (0..).zip(["-O0", "-O1", "-O2", "-Os"]) {
        assert!(slack(Compiler::Host, level, seed).is_some());
    }
}

#[test]
#[ignore = "needs cross compilers, clang and qemu-user"]
fn bounds_hold_on_every_target() {
    let builds = Compiler::all_linux().flat_map(|compiler| ["-O0", "-O1", "-O2", "-Os"].map(|level| (compiler, level)));
    let results: Vec<_> = builds
        .flat_map(|build| [build; 2])
        .zip(100..)
        .filter_map(|((compiler, level), seed)| slack(compiler, level, seed))
        .collect();
    let mut shares: Vec<f64> = results.iter().map(|&(slack, used)| 100.0 * slack as f64 / used as f64).collect();
    shares.sort_by(f64::total_cmp);
    let (count, most) = (shares.len(), results.iter().map(|result| result.0).max().unwrap());
    assert!(count >= 40, "only {count} of 48 programs have a bound");
    println!(
        "{count} bounds: median {:.1}% over, at most {:.1}% or {most} bytes",
        shares[count / 2],
        shares[count - 1]
    );
}
