//! What lets an existing project take up `check`: `callframe.toml`, a baseline and SARIF.

use serde_json::Value;

use crate::support::{Compiler, Run, Scratch, X86_64, command, items};

/// `callframe check` with these arguments, split at spaces, in a folder of the scratch folder.
fn check_in(scratch: &Scratch, folder: &str, arguments: &str) -> Run {
    Run::of(command(&[&"check"]).args(arguments.split_whitespace()).current_dir(scratch.path(folder)))
}

fn check(scratch: &Scratch, arguments: &str) -> Run {
    check_in(scratch, "", arguments)
}

/// Builds `code.o` from functions with these names and bodies, after `padding` bytes.
fn assemble(scratch: &Scratch, padding: usize, functions: &[(&str, &str)]) {
    let function = |(name, body): &(&str, &str)| {
        format!(".globl {name}\n.type {name}, @function\n{name}:\n{body}\nret\n.size {name}, .-{name}\n")
    };
    let text = format!(
        ".intel_syntax noprefix\n.fill {padding}, 1, 0xcc\n{}",
        functions.iter().map(function).collect::<String>()
    );
    scratch.object(Compiler::Gcc(X86_64), &scratch.write("code.s", text), "-g");
}

#[test]
fn a_mistake_in_either_file_is_reported_with_its_line() {
    let scratch = Scratch::new();
    scratch.object(Compiler::Host, &scratch.write("code.c", "int f(void) { return 1; }"), "");
    let allow = |rule: &str, reason: &str| {
        format!("version = 1\r\n[[allow]]\r\nrule = '{rule}'\r\nfunction = 'f'\r\nreason = '{reason}'\r\n")
    };
    for (text, message) in [
        ("[[allow]]".into(), "callframe.toml:1: there is no format version"),
        ("# new\nversion = 2\nother = 1".into(), "callframe.toml:2: this callframe reads version 1, not 2"),
        ("version = 1\n\n[[alow]]".into(), "callframe.toml:3: unknown field `alow`"),
        (
            "version = 1\n[[function]]\nname = 'f'\nconvention = 'pascal'".into(),
            "callframe.toml:4: there is no convention",
        ),
        ("version = 1\n[[function]]\nname = f".into(), "callframe.toml:3: "),
        (allow("clobbered", "why"), "callframe.toml:3: there is no rule `clobbered`"),
        (allow("fpu-state", " "), "callframe.toml:5: the reason is empty"),
    ] {
        scratch.write("callframe.toml", text);
        for command in ["check", "list", "show", "unwind", "depth", "diff code.o", "where"] {
            scratch.callframe(&format!("{command} code.o")).expect_status(2).expect_stderr(message);
        }
    }
    scratch.write(
        "callframe.toml",
        format!("\u{feff}{}[[function]]\nname = 'gone'\nnever-returns = true", allow("fpu-state", "why")),
    );
    check(&scratch, "code.o")
        .expect_status(0)
        .expect_stderr("callframe.toml:4: this entry allows nothing")
        .expect_stderr("callframe.toml:7: `gone` matches no function");
    scratch.write("known.toml", "version = 1\n[[finding]]\nrule = 'fpu-state'\nfunction = 'f'\ncount = -1");
    check(&scratch, "code.o --baseline known.toml").expect_status(2).expect_stderr("known.toml:5: ");
    check(&scratch, "code.o --baseline none.toml").expect_status(2).expect_stderr("--write-baseline");
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn an_allow_entry_covers_only_its_rule_and_its_functions() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("switch_a", "mov rbx, rdi"), ("switch_b", "std"), ("other", "mov rbx, rdi")]);
    scratch.write(
        "callframe.toml",
        "version = 1\n[[allow]]\nrule = 'clobbered-register'\nfunction = 'switch_*'\nreason = 'meant'",
    );
    std::fs::create_dir(scratch.path("build")).unwrap();
    let report = check_in(&scratch, "build", "--format json ../code.o").expect_status(1).json();
    let functions: Vec<_> = items(&report["findings"]).iter().map(|it| it["function"].as_str().unwrap()).collect();
    assert_eq!((functions, report["summary"]["allowed"].as_u64()), (vec!["switch_b", "other"], Some(1)));
    assert_eq!(items(&check(&scratch, "--format json --no-config code.o").json()["findings"]).len(), 3);
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn declarations_change_what_is_required() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("efi_main", "mov rsi, rcx"), ("fail", "push rax\ncall halt")]);
    check(&scratch, "code.o").expect_status(1).expect_stdout("`fail`");
    let entries =
        "[[function]]\nname = 'efi_*'\nconvention = 'win64'\n[[function]]\nname = 'halt'\nnever-returns = true";
    scratch.write("callframe.toml", format!("version = 1\n{entries}"));
    let report = check(&scratch, "--format json code.o").json();
    let [finding] = items(&report["findings"]) else { panic!("{report}") };
    assert_eq!(
        (finding["function"].as_str(), finding["rule"].as_str()),
        (Some("efi_main"), Some("clobbered-register"))
    );
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn a_baseline_survives_a_rebuild_and_hides_nothing_new() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("old", "mov rbx, rdi"), ("mended", "std")]);
    check(&scratch, "code.o --write-baseline known.toml").expect_status(0).expect_stdout("2 in the baseline");
    let written = std::fs::read(scratch.path("known.toml")).unwrap();

    assemble(&scratch, 77, &[("mended", "std"), ("old", "nop\nmov rbx, rsi")]);
    assert_eq!(check(&scratch, "code.o --baseline known.toml").expect_status(0).stderr, "");
    check(&scratch, "code.o --write-baseline known.toml").expect_status(0);
    assert_eq!(std::fs::read(scratch.path("known.toml")).unwrap(), written);

    assemble(&scratch, 0, &[("old", "mov rbx, rdi\nmov r12, rdi"), ("mended", "nop")]);
    check(&scratch, "code.o --baseline known.toml")
        .expect_status(1)
        .expect_stdout("r12")
        .expect_stderr("direction-flag in `mended` is no longer found");

    check(&scratch, "code.o missing.o --write-baseline known.toml").expect_status(2);
    assert_eq!(std::fs::read(scratch.path("known.toml")).unwrap(), written);
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn an_undecided_function_can_be_excused() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("odd", ".byte 0x06")]);
    check(&scratch, "code.o --deny undecided").expect_status(1);
    check(&scratch, "code.o --deny undecided --write-baseline known.toml").expect_status(0);
    check(&scratch, "code.o --deny undecided --baseline known.toml").expect_status(0).expect_stdout("1 undecided");
    scratch.write(
        "callframe.toml",
        "version = 1\n[[allow]]\nrule = 'undecided'\nfunction = 'odd'\nreason = 'a new instruction'",
    );
    check(&scratch, "code.o --deny undecided").expect_status(0).expect_stdout("1 allowed");
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn sarif_points_at_source_lines_relative_to_the_working_directory() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("blend", "mov rbx, rdi")]);
    let log: Value = serde_json::from_str(&check(&scratch, "--format sarif code.o").expect_status(1).stdout).unwrap();
    let run = &log["runs"][0];
    let [result] = items(&run["results"]) else { panic!("{log}") };
    assert_eq!((log["version"].as_str(), result["level"].as_str()), (Some("2.1.0"), Some("error")));
    assert!(items(&run["tool"]["driver"]["rules"]).iter().any(|rule| rule["id"] == result["ruleId"]));
    let place = |location: &Value| {
        let physical = &location["physicalLocation"];
        format!("{}:{}", physical["artifactLocation"]["uri"].as_str().unwrap(), physical["region"]["startLine"])
    };
    assert_eq!(place(&result["locations"][0]), "code.s:7");
    assert_eq!(place(&result["codeFlows"][0]["threadFlows"][0]["locations"][0]["location"]), "code.s:6");
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn a_flag_beats_a_bare_star_and_yields_to_a_name() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("named", "push rax\npop rax"), ("other", "push rax\npop rax")]);
    let entries = [("nam*", "sysv", 16), ("*", "win64", 4096)].map(|(name, convention, bytes)| {
        format!(
            "[[budget]]\nfunction = '{name}'\nframe = {bytes}\ndepth = {bytes}\n\
             [[function]]\nname = '{name}'\nconvention = '{convention}'\n"
        )
    });
    scratch.write("callframe.toml", format!("version = 1\n{}", entries.concat()));
    for gate in ["list --max-frame 8", "depth --max-depth 8"] {
        let report = scratch.callframe(&format!("{gate} --format json code.o")).expect_status(1).json();
        let [breach] = items(&report["breaches"]) else { panic!("{report}") };
        assert_eq!((&breach["function"], &breach["budget"]), (&"other".into(), &8.into()));
    }
    for (flag, other) in [("", "win64"), ("--convention kernel", "kernel")] {
        let report = scratch.callframe(&format!("show --format json {flag} code.o named other")).json();
        let conventions: Vec<_> = items(&report["frames"]).iter().map(|frame| &frame["convention"]).collect();
        assert_eq!(conventions, ["sysv", other]);
    }
}

#[test]
#[ignore = "needs gcc for x86-64"]
fn a_baseline_survives_a_reworded_message() {
    let scratch = Scratch::new();
    assemble(&scratch, 0, &[("old", "mov rbx, rdi")]);
    check(&scratch, "code.o --write-baseline known.toml").expect_status(0);
    let reworded =
        std::fs::read_to_string(scratch.path("known.toml")).unwrap().replace("message = \"", "message = \"once ");
    scratch.write("known.toml", &reworded);
    assert_eq!(check(&scratch, "code.o --baseline known.toml").expect_status(0).stderr, "");
    scratch.write("milder.toml", reworded.replace("\"error\"", "\"warning\""));
    check(&scratch, "code.o --baseline milder.toml").expect_status(1);

    assemble(&scratch, 0, &[("old", "mov rbx, rdi\nmov r12, rdi")]);
    check(&scratch, "code.o --baseline known.toml").expect_status(1).expect_stdout("r12");

    assemble(&scratch, 0, &[("old", "push rax\ncall f\nmov eax, esi\npop rcx")]);
    check(&scratch, "code.o --write-baseline known.toml").expect_status(0);
    assemble(&scratch, 0, &[("old", "push rax\ncall f\nmov eax, edi\ncall f\nmov eax, esi\npop rcx")]);
    let report = check(&scratch, "code.o --baseline known.toml --format json").expect_status(1).json();
    assert_eq!((items(&report["findings"]).len(), &report["summary"]["in_baseline"]), (1, &1.into()));
    assert!(report["findings"][0]["message"].as_str().unwrap().contains("rdi"), "{report}");
}
