//! `list` and `check` on each platform's files, from the reader to the output.

use std::path::Path;

use serde_json::Value;

use super::{FOREIGN, built, files_in};
use crate::support::{Compiler, Scratch, fixture, items, json};

pub fn functions(path: &Path) -> Vec<Value> {
    items(&json("list", &[&path])["files"]).iter().flat_map(|file| items(&file["functions"])).cloned().collect()
}

#[track_caller]
pub fn expect_sound(path: &Path) {
    let report = json("check", &[&path]);
    assert_eq!(report["findings"], Value::Array(Vec::new()), "{}", path.display());
    assert_eq!(report["summary"]["verified"], report["summary"]["functions"], "{}", path.display());
}

#[test]
#[ignore = "needs clang, lld, MinGW and cross compilers"]
fn compiled_code_is_followed_and_verified_in_every_format() {
    let scratch = built(FOREIGN);
    // The DLLs have empty stand-ins for the stack probes.
    for path in files_in(&scratch).iter().filter(|path| path.extension().unwrap() != "dll") {
        let functions = functions(path);
        let named = |name| functions.iter().find(|function| function["name"] == name).unwrap();
        assert!(functions.iter().all(|function| function["complete"] == true), "{}", path.display());
        assert!((20_000..20_100).contains(&named("large")["frame_size"].as_u64().unwrap()), "{}", path.display());
        assert_eq!(named("sized_at_run_time")["dynamic"], true, "{}", path.display());
        expect_sound(path);
    }
}

#[test]
#[ignore = "needs clang"]
fn exceptions_guards_and_cookies_are_sound_on_every_platform() {
    let scratch = Scratch::new();
    let windows = "-Xclang -cfguard";
    for (target, extra) in [
        ("x86_64-pc-windows-msvc", windows),
        ("i686-pc-windows-msvc", "-Xclang -cfguard -DNO_CATCH"),
        ("x86_64-w64-mingw32", ""),
        ("x86_64-apple-macos12", ""),
        ("arm64-apple-macos12", ""),
    ] {
        for level in ["-O0", "-O2"] {
            let flags = format!("-c -fstack-protector-strong {level} {extra}");
            let name = format!("{target}{level}.o");
            expect_sound(&scratch.build(Compiler::Clang(target), &[&fixture("image/idioms.cpp")], &flags, &name));
        }
    }
}

#[test]
#[ignore = "needs clang"]
fn idioms_that_look_like_faults_are_sound() {
    let passes_return_address = "
        callee: mov 8(%rsp), %rax; ret
        .globl f; f: push (%rsp); call callee; pop %rcx; ret";
    let pads_and_dumps = "
        .globl _f; _f: mov %eax, %ecx; call _method; push %ecx; call _g; pop %ecx
        mov %eax, _c; mov %ecx, _c+4; mov %edx, _c+8; mov %ebx, _c+12; mov %esi, _c+16; ret";
    let overwrites_by_masking = "
        .globl f; .seh_proc f; f: sub $40, %rsp; .seh_stackalloc 40; .seh_endprologue
        call g; or $-1, %r9d; or %r9d, %r8d; call g; add $40, %rsp; ret; .seh_endproc";
    let scratch = Scratch::new();
    for (target, source) in [
        ("x86_64-pc-windows-msvc", overwrites_by_masking),
        ("x86_64-linux-gnu", passes_return_address),
        ("i686-pc-windows-msvc", pads_and_dumps),
    ] {
        expect_sound(&scratch.object(Compiler::Clang(target), &scratch.write("idiom.s", source), ""));
    }
}

#[test]
#[ignore = "needs clang"]
fn the_code_after_a_catch_funclet_belongs_to_its_function() {
    let scratch = Scratch::new();
    let object = scratch.object(Compiler::Clang("x86_64-pc-windows-msvc"), &fixture("image/idioms.cpp"), "-O0");
    let image = super::only_image(&object);
    let sites = image.call_sites(image.unwind_range_at(super::address_of(&image, "catches")).unwrap());
    let pads: std::collections::BTreeSet<_> = sites.iter().map(|site| site.landing_pad).collect();
    assert_eq!(pads.len(), 2);
    let frames = json("unwind", &[&object, &"catches"]);
    let rows = items(&frames["functions"][0]["rows"]);
    for pad in pads.into_iter().map(|pad| image.place(pad).address.0) {
        let covers =
            |row: &Value| (crate::support::address(&row["start"])..crate::support::address(&row["end"])).contains(&pad);
        assert!(rows.iter().any(covers));
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_module_is_followed_through_its_tables() {
    let scratch = Scratch::new();
    let module = scratch.object(Compiler::Host, &fixture("image/module.S"), "");
    let functions = functions(&module);
    let patched = functions.iter().find(|function| function["name"] == "patched").unwrap();
    assert_eq!((&patched["frame_size"], &patched["complete"]), (&80.into(), &true.into()));
    expect_sound(&module);
}

#[test]
#[ignore = "needs clang"]
fn zeros_after_a_last_call_are_padding() {
    let source = "
        .globl _f, _g; _f: .cfi_startproc; push %rax; .cfi_def_cfa_offset 16; call _throws; .cfi_endproc; .byte 0
        _g: push %rbp; mov %rsp, %rbp; pop %rbp; ret";
    let scratch = Scratch::new();
    expect_sound(&scratch.object(Compiler::Clang("x86_64-apple-macos12"), &scratch.write("f.s", source), ""));
}
