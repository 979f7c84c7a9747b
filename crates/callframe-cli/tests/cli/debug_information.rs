//! Variables and lines are found however a build leaves its debug information.

use std::path::Path;

use crate::frames::{assert_tiled, frames};
use crate::support::{Compiler, Run, Scratch, callframe, command, fixture, items};

/// Runs a script beside `buffer.c` and `use.c`.
fn built(script: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("buffer.c", std::fs::read(fixture("frames/buffer.c")).unwrap());
    scratch.write(
        "use.c",
        "struct span { const char *start; int length; } last;\nvoid use(void *it) { last.start = it; }\n",
    );
    scratch.shell(script);
    scratch
}

#[track_caller]
fn assert_described(file: &Path) {
    let frame = frames(file, &["subject"]).remove(0);
    let slot = |name: &str| items(&frame["slots"]).iter().find(|slot| slot["name"] == name);
    let (buffer, span) = slot("buffer").zip(slot("span")).unwrap_or_else(|| panic!("{}: {frame}", file.display()));
    assert!(buffer["type"] == "unsigned char[120]" && buffer["size"] == 120, "{}: {buffer}", file.display());
    assert!(span["type"].as_str().unwrap().ends_with("span") && span["inlined_from"] == "measure", "{span}");
    // A misplaced variable would leave a pointer into the frame unexplained.
    assert!(items(&frame["slots"]).iter().all(|slot| slot["note"] != "address taken"), "{}: {frame}", file.display());
    assert!(
        frame["file"].as_str().unwrap().ends_with("buffer.c") && [11, 12].map(Into::into).contains(&frame["line"]),
        "{frame}"
    );
    assert_tiled(&frame);
}

#[test]
fn dwarf_4_and_5_in_objects_and_libraries() {
    let scratch = built(
        "for v in 4 5; do cc -O2 -gdwarf-$v -c buffer.c -o $v.o; cc -O0 -gdwarf-$v -shared -fPIC buffer.c -o $v.so; done",
    );
    ["4.o", "5.o", "4.so", "5.so"].iter().for_each(|name| assert_described(&scratch.path(name)));
}

#[test]
#[ignore = "needs gcc, clang, llvm and dwz"]
fn compressed_split_and_shared_dwarf() {
    let scratch = built(
        "gcc -O2 -g -gz=zlib -c buffer.c -o zlib.o; llvm-objcopy-19 --compress-debug-sections=zstd zlib.o zstd.o
         gcc -O2 -g -fdebug-types-section -c buffer.c -o types5.o; g++ -O2 -gdwarf-4 -fdebug-types-section -c buffer.c -o types4.o
         gcc -O2 -g -flto -shared -fPIC buffer.c -o lto.so
         for cc in gcc clang-19; do for v in 4 5; do
             $cc -O2 -gdwarf-$v -gsplit-dwarf -fPIC -c buffer.c -o $cc-$v.o; $cc -shared $cc-$v.o -o $cc-$v.so
         done; done
         for v in 4 5; do
             clang-19 -O2 -gdwarf-$v -gsplit-dwarf -fPIC -c use.c -o first.o; clang-19 -O2 -gdwarf-$v -gsplit-dwarf -fPIC -c buffer.c -o second.o
             clang-19 -shared first.o second.o -o packed-$v.so; llvm-dwp-19 -e packed-$v.so -o packed-$v.so.dwp; rm first.dwo second.dwo
         done
         gcc -O2 -g -shared -fPIC buffer.c use.c -o dwz.so; cp dwz.so twin.so; dwz -m common.debug dwz.so twin.so",
    );
    let names = "zlib.o zstd.o types5.o types4.o lto.so gcc-4.o gcc-5.o gcc-4.so gcc-5.so clang-19-4.so clang-19-5.o clang-19-5.so \
                 packed-4.so packed-5.so dwz.so";
    names.split_whitespace().for_each(|name| assert_described(&scratch.path(name)));

    for name in ["gcc-5.dwo", "packed-5.so.dwp"] {
        callframe(&[&"list", &scratch.path(name)]).expect_status(2).expect_stderr("separate debug file");
    }

    for (file, needed) in [("gcc-5.so", "gcc-5.dwo"), ("dwz.so", "common.debug")] {
        std::fs::remove_file(scratch.path(needed)).unwrap();
        let run = callframe(&[&"show", &scratch.path(file), &"subject"]).expect_status(0);
        run.expect_stdout("return address").expect_stderr(&format!("{needed}, which was not found"));
    }
}

#[test]
#[ignore = "needs binutils"]
fn separate_debug_files_are_found_and_must_match() {
    let scratch = built(
        "cc -O2 -g -shared -fPIC -fvisibility=hidden -Wl,--build-id=none buffer.c use.c -o full.so
         mkdir .debug; objcopy --only-keep-debug full.so .debug/linked.debug
         objcopy --strip-all --add-gnu-debuglink=.debug/linked.debug full.so linked.so
         cc -O2 -g -shared -fPIC -Wl,--build-id=0xabcdef0123 buffer.c -o full.so
         mkdir -p store/.build-id/ab; objcopy --only-keep-debug full.so store/.build-id/ab/cdef0123.debug; strip full.so",
    );
    assert_described(&scratch.path("linked.so"));
    callframe(&[&"list", &scratch.path(".debug/linked.debug")]).expect_status(2).expect_stderr("separate debug file");
    let by_id = Run::of(
        command(&[&"show", &scratch.path("full.so"), &"subject"]).env("CALLFRAME_DEBUG_PATH", scratch.path("store")),
    );
    by_id.expect_status(0).expect_stdout("unsigned char[120]");

    scratch.shell("cp store/.build-id/ab/cdef0123.debug .debug/linked.debug");
    callframe(&[&"show", &scratch.path("linked.so"), &"subject"]).expect_status(2).expect_stderr("from another build");
}

#[test]
#[ignore = "needs binutils"]
fn an_installed_module_finds_its_unstripped_copy() {
    let scratch = built(
        "echo '__attribute__((section(\".modinfo\"))) char license[] = \"GPL\";' >> buffer.c
         mkdir -p lib/modules/6.1/fs store/lib/modules/6.1/fs
         cc -O2 -g -c buffer.c; ld -r --build-id buffer.o -o store/lib/modules/6.1/fs/m.ko
         objcopy --strip-debug store/lib/modules/6.1/fs/m.ko m.ko; gzip < m.ko > lib/modules/6.1/fs/m.ko.gz",
    );
    let mut show = command(&[&"show", &scratch.path("lib/modules/6.1/fs/m.ko.gz"), &"subject"]);
    Run::of(show.env("CALLFRAME_DEBUG_PATH", scratch.path("store"))).expect_stdout("unsigned char[120]");
}

#[test]
#[ignore = "needs libc6-dbg"]
fn the_system_libc_gets_its_names_from_its_debug_package() {
    let run = callframe(&[&"show", &"/usr/lib/x86_64-linux-gnu/libc.so.6", &"build_trtable"]).expect_status(0);
    run.expect_stdout("regexec.c:").expect_stdout("re_node_set[256]").expect_stdout("stack canary");
}

#[test]
#[ignore = "needs clang, lld, llvm and mingw"]
fn windows_and_apple_files() {
    let scratch = built(
        "for arch in x86_64 i686; do for level in 0 2; do
             $arch-w64-mingw32-gcc -O$level -g -c buffer.c -o mingw-$arch-$level.obj
             $arch-w64-mingw32-gcc -shared mingw-$arch-$level.obj use.c -o mingw-$arch-$level.dll
             for name in buffer use; do clang-19 --target=$arch-pc-windows-msvc -O$level -g -gcodeview -c $name.c -o $name.obj; done
             lld-link-19 /dll /noentry /debug /opt:noref buffer.obj use.obj /out:msvc-$arch-$level.dll
             clang-19 --target=$arch-pc-windows-msvc -O$level -g -gcodeview -ffunction-sections -c buffer.c -o msvc-$arch-$level.obj
         done; done
         for arch in arm64 x86_64; do
             clang-19 --target=$arch-apple-macos11 -O2 -g -c buffer.c -o apple-$arch.o
             ld64.lld-19 -dylib -arch $arch -platform_version macos 11 11 -undefined dynamic_lookup apple-$arch.o -o apple-$arch.dylib
             dsymutil-19 apple-$arch.dylib
         done",
    );
    // There clang gives the inlined variable no location.
    for optimised in ["msvc-i686-2.dll", "msvc-i686-2.obj"].map(|name| scratch.path(name)) {
        let buffer = items(&frames(&optimised, &["subject"])[0]["slots"])[1].clone();
        assert!(buffer["name"] == "buffer" && buffer["offset"] == -124, "{buffer}");
        std::fs::remove_file(optimised).unwrap();
    }

    let mut found = 0;
    for path in std::fs::read_dir(scratch.folder()).unwrap().map(|entry| entry.unwrap().path()) {
        let name = path.file_name().unwrap().to_str().unwrap();
        if name.contains('-') && [".obj", ".dll", ".o", ".dylib"].iter().any(|suffix| name.ends_with(suffix)) {
            assert_described(&path);
            found += 1;
        }
    }
    assert_eq!(found, 18);

    let bundle = scratch.path("apple-arm64.dylib.dSYM");
    callframe(&[&"list", &bundle]).expect_status(2).expect_stderr("with the bundle beside it");
    let inner = bundle.join("Contents/Resources/DWARF/apple-arm64.dylib");
    callframe(&[&"list", &inner]).expect_status(2).expect_stderr("separate debug file");
    scratch.shell("llvm-lipo-19 -create apple-*.o -output universal");
    let slice = |arch| callframe(&[&"abi", &scratch.path("universal"), &"subject", &"--arch", &arch]);
    assert!(!slice("arm64").expect_stdout("Apple arm64").stdout.contains("System V"));
    slice("i386").expect_status(2).expect_stderr("it has AArch64 and x86-64");
}

#[test]
fn rust_variables_have_rust_types() {
    let scratch = Scratch::new();
    let source = "#[unsafe(no_mangle)] pub fn subject(text: &str) -> usize {
        let words = [Some(text.to_owned()), None];
        std::hint::black_box(&words).len()
    }";
    scratch.write("lib.rs", source);
    scratch.shell("rustc --edition 2024 --crate-type lib --emit obj -g lib.rs");
    let run = callframe(&[&"show", &scratch.path("lib.o"), &"subject"]).expect_status(0);
    run.expect_stdout("subject(text: &str)").expect_stdout("[Option<String>; 2]");
}

/// Damages one of `targets` at a time, and expects the frame of `file` to survive. Gives how many runs warned.
fn survives_damage(file: &Path, target: &Path, regions: &[std::ops::Range<usize>]) -> usize {
    let (sound, size) = (std::fs::read(target).unwrap(), frames(file, &["subject"])[0]["frame_size"].clone());
    let mut random = fastrand::Rng::with_seed(7);
    let warns = |_: &usize| {
        let (mut bytes, region) = (sound.clone(), random.choice(regions).unwrap());
        for _ in 0..random.usize(1..6) {
            bytes[random.usize(region.clone())] = [0, 0xff, 0x80, random.u8(..)][random.usize(..4)];
        }
        std::fs::write(target, bytes).unwrap();
        let run = callframe(&[&"show", &"--format=json", &"--steps", &file, &"subject"]).expect_status(0);
        assert_eq!(run.json()["frames"][0]["frame_size"], size);
        assert_tiled(&run.json()["frames"][0]);
        run.stderr.contains("damaged")
    };
    (0..120).filter(warns).count()
}

#[test]
#[ignore = "needs binutils"]
fn damaged_dwarf_costs_only_names() {
    let scratch = Scratch::new();
    let library = scratch.build(Compiler::Host, &[&fixture("frames/buffer.c")], "-O2 -g -shared -fPIC", "lib.so");
    let hex = |text: &str| usize::from_str_radix(text, 16).unwrap();
    let table = scratch.shell("objdump -h lib.so | grep ' .debug_'");
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let regions: Vec<_> = rows.map(|row| hex(row[5])..hex(row[5]) + hex(row[2])).collect();
    assert!(survives_damage(&library, &library, &regions) > 10);
}

#[test]
#[ignore = "needs clang and lld"]
fn damaged_code_view_costs_only_names() {
    let scratch = built(
        "for name in buffer use; do clang-19 --target=x86_64-pc-windows-msvc -O2 -g -gcodeview -c $name.c -o $name.obj; done
         lld-link-19 /dll /noentry /debug /export:subject buffer.obj use.obj /out:lib.dll",
    );
    // Each stream starts a page, and these are short.
    let pages = std::fs::metadata(scratch.path("lib.pdb")).unwrap().len() as usize / 4096;
    let regions: Vec<_> = (0..pages).map(|page| page * 4096..page * 4096 + 400).collect();
    assert!(survives_damage(&scratch.path("lib.dll"), &scratch.path("lib.pdb"), &regions) > 3);

    let object = scratch.path("buffer.obj");
    let bytes = std::fs::read(&object).unwrap();
    let field = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    let headers =
        (0..usize::from(bytes[2])).map(|index| 20 + 40 * index).filter(|&at| bytes[at..].starts_with(b".debug$"));
    let regions: Vec<_> = headers.map(|at| field(at + 20)..field(at + 20) + field(at + 16)).collect();
    assert!(survives_damage(&object, &object, &regions) > 3);
}
