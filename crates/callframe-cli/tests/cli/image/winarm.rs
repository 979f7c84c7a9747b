//! Windows on Arm. Its unwind records are judged against the code that clang made for them.

use callframe_core::image::{CfaRule, Coverage};

use super::formats::{expect_sound, functions};
use super::{address_of, only_image};
use crate::support::{Scratch, items, json};

const CLANG: &str = "clang-19 --target=aarch64-pc-windows-msvc -Qunused-arguments";
const RUNTIME: &str =
    "int _fltused; long long __security_cookie; void __chkstk(void) {} void __security_check_cookie(void) {}
    void *__guard_check_icall_fptr; double use(void *p, ...) { return 0; }";

/// Functions that keep each count of general and floating-point values across a call, in frames of many sizes.
fn shapes() -> String {
    let mut source = String::from("double use(void *, ...);\n");
    for (nth, size) in [0, 8, 500, 600, 4000, 5000, 70000].into_iter().cycle().take(77).enumerate() {
        let (integers, floats) = (nth % 11, nth % 9);
        let loads: String = (0..integers)
            .map(|n| format!("long long i{n} = p[{n}];"))
            .chain((0..floats).map(|n| format!("double d{n} = q[{n}];")))
            .collect();
        let stores: String = (0..integers)
            .map(|n| format!("r ^= i{n} << {n};"))
            .chain((0..floats).map(|n| format!("s *= d{n};")))
            .collect();
        let (buffer, rest) = (
            if size > 0 { format!("char b[{size}];") } else { "char *b = 0;".into() },
            if nth % 5 == 0 { ", ..." } else { "" },
        );
        source += &format!(
            "__declspec(dllexport) double f{nth}(volatile long long *p, volatile double *q{rest}) {{ {buffer} {loads} if (!p) return 0;
             double s = use(b); long long r = s; {stores} if (r == 3) return use(0); return s + r; }}\n"
        );
    }
    source + "__declspec(dllexport) int choose(int n, int (*f)(int)) { char *b = __builtin_alloca(n); use(b);
        switch (n) { case 0: return f(1); case 1: return f(5) + 1; case 2: return 9; case 3: return f(2) * 3; case 4: return f(n) ^ 8; } return 0; }"
}

#[test]
#[ignore = "needs clang"]
fn packed_and_full_records_agree_with_the_code_at_every_instruction() {
    for flags in [
        "-O0",
        "-O2",
        "-O2 -fno-omit-frame-pointer",
        "-Os -mbranch-protection=pac-ret+b-key -fstack-protector-strong -Xclang -cfguard",
    ] {
        let scratch = Scratch::new();
        scratch.write("f.c", shapes());
        scratch.write("runtime.c", RUNTIME);
        scratch.shell(&format!("{CLANG} {flags} -c f.c -o f.obj; {CLANG} -O2 -c runtime.c -o r.obj; lld-link-19 /dll /noentry /debug:symtab f.obj r.obj /out:f.dll"));
        let dump = scratch.shell("llvm-readobj-19 --unwind f.dll");
        assert!(dump.contains("ExceptionRecord") && (flags != "-O2" || dump.contains("FrameSize")), "both forms");
        for file in ["f.obj", "f.dll"].map(|name| scratch.path(name)) {
            let (report, image) = (json("check", &[&"--require-unwind", &file]), only_image(&file));
            assert_eq!(
                (items(&report["findings"]).len(), items(&report["undecided"]).len()),
                (0, 0),
                "{flags}: {report:#}"
            );
            assert!(image.unwind_ranges().len() >= 78);
            for range in image.unwind_ranges() {
                let rows = image.unwind_rows(range).unwrap();
                assert!(rows.len() > 1 && rows.iter().all(|row| row.coverage == Coverage::Everywhere));
                assert_eq!(rows[0].range.start..rows.last().unwrap().range.end, range.range);
            }
        }
    }
}

fn assembled(body: &str) -> (Scratch, std::path::PathBuf) {
    let scratch = Scratch::new();
    scratch.write("f.s", format!(".globl f\n.p2align 2\n.seh_proc f\nf:\n{}\n.seh_endproc\n", body.replace(';', "\n")));
    scratch.shell(&format!("{CLANG} -c f.s -o f.obj"));
    let path = scratch.path("f.obj");
    (scratch, path)
}

#[test]
#[ignore = "needs clang"]
fn a_record_that_misplaces_a_save_is_reported() {
    for (stated, rules) in [(16, ""), (8, "\"unwind-mismatch\"")] {
        let (_scratch, object) = assembled(&format!(
            "stp x29, x30, [sp, -48]!; .seh_save_fplr_x 48; str x19, [sp, 16]; .seh_save_reg x19, {stated}
             str q8, [sp, 32]; .seh_save_any_reg q8, 32; .seh_endprologue; mov x19, x0; movi v8.2d, 0; bl g
             .seh_startepilogue; ldr q8, [sp, 32]; .seh_save_any_reg q8, 32; ldr x19, [sp, 16]; .seh_save_reg x19, {stated}
             ldp x29, x30, [sp], 48; .seh_save_fplr_x 48; .seh_endepilogue; ret"
        ));
        let report = json("check", &[&object]);
        assert_eq!(items(&report["findings"]).iter().map(|it| it["rule"].to_string()).collect::<String>(), rules);
    }
}

#[test]
#[ignore = "needs clang"]
fn the_cookie_routines_of_msvc_build_and_free_part_of_the_frame() {
    let (_scratch, object) = assembled(
        "stp x29, x30, [sp, -16]!; .seh_save_fplr_x 16; bl __security_push_cookie; .seh_stackalloc 16; .seh_endprologue; bl g
         .seh_startepilogue; bl __security_pop_cookie; .seh_stackalloc 16; ldp x29, x30, [sp], 16; .seh_save_fplr_x 16; .seh_endepilogue; ret",
    );
    expect_sound(&object);
    assert_eq!(functions(&object)[0]["frame_size"], 32);
    let image = only_image(&object);
    let rows = image.unwind_rows(image.unwind_range_at(address_of(&image, "f")).unwrap()).unwrap();
    let depths = rows.iter().map(|row| if let CfaRule::Register { offset, .. } = row.cfa { offset } else { -1 });
    assert_eq!(depths.collect::<Vec<_>>(), [0, 16, 32, 32, 16, 0]);
}

#[test]
#[ignore = "needs clang"]
fn variables_come_from_a_pdb_and_funclets_count_towards_a_depth() {
    let scratch = Scratch::new();
    scratch.write(
        "f.cpp",
        r#"extern "C" int __CxxFrameHandler3() { return 0; }
        __declspec(noinline) int deep() { char buffer[3000]; asm volatile("" :: "r"(buffer) : "memory"); return *buffer; }
        extern "C" int f(void (*work)(int *)) { int total = 0; try { work(&total); } catch (...) { return deep(); } return total; }"#,
    );
    scratch.shell(&format!(
        "{CLANG} -O1 -g -gcodeview -c f.cpp -o f.obj; lld-link-19 /dll /noentry /debug /export:f f.obj /out:f.dll"
    ));
    expect_sound(&scratch.path("f.dll"));
    for file in ["f.obj", "f.dll"].map(|name| scratch.path(name)) {
        let frame = &json("show", &[&file, &"f"])["frames"][0];
        assert!(items(&frame["slots"]).iter().any(|slot| slot["name"] == "total"), "{frame:#}");
        assert!(json("depth", &[&file, &"f"])["roots"][0]["depth"].as_u64() > Some(3000));
    }
}

#[test]
#[ignore = "needs clang"]
fn arm64ec_is_refused_by_name() {
    let scratch = Scratch::new();
    scratch.write("f.c", "int f(void) { return 1; }");
    scratch.shell("clang-19 --target=arm64ec-pc-windows-msvc -c f.c -o f.obj");
    assert!(scratch.callframe("list f.obj").expect_status(2).stderr.contains("ARM64EC"));
}
