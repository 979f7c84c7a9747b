//! The aliases that the architecture prefers: `mov` for `orr`, `cmp` for `subs`, and so on.

use disarm64::Insn;
use disarm64_defn::InsnClass as Class;

use super::{Text, general_name};
use crate::isa::aarch64::word::Word;

const CONDITIONS: [&str; 14] = ["eq", "ne", "cs", "cc", "mi", "pl", "vs", "vc", "hi", "ls", "ge", "lt", "gt", "le"];

pub fn prefer(text: &mut Text, word: Word, definition: &Insn) {
    let (mnemonic, class) = (definition.mnemonic, definition.class);
    let (no_result, no_left) = (word.d() == 31, word.n() == 31);
    let shifted = matches!(class, Class::ADDSUB_SHIFT | Class::LOG_SHIFT);
    let integer = shifted || matches!(class, Class::ADDSUB_IMM | Class::ADDSUB_EXT | Class::LOG_IMM);
    match mnemonic {
        "subs" if integer && no_result => text.becomes("cmp", &[1, 2, 3]),
        "adds" if integer && no_result => text.becomes("cmn", &[1, 2, 3]),
        "ands" if integer && no_result => text.becomes("tst", &[1, 2, 3]),
        "sub" if shifted && no_left => text.becomes("neg", &[0, 2, 3]),
        "subs" if shifted && no_left => text.becomes("negs", &[0, 2, 3]),
        "orn" if shifted && no_left => text.becomes("mvn", &[0, 2, 3]),
        "orr" if shifted && no_left && word.is(0x00c0_fc00, 0) => text.becomes("mov", &[0, 2]),
        "orr" if class == Class::LOG_IMM && no_left => text.becomes("mov", &[0, 2]),
        "orr" if class == Class::ASIMDSAME && word.n() == word.m() => text.becomes("mov", &[0, 1]),
        "add" if class == Class::ADDSUB_IMM && word.bits(22, 10) == 0 && (no_result || no_left) => {
            text.becomes("mov", &[0, 1])
        }
        "movz" | "movn" => {
            text.becomes("mov", &[0]);
            text.with(format!("#{:#x}", word.wide_immediate()));
        }
        "movk" if word.bits(22, 21) == 0 => text.becomes("movk", &[0, 1]),
        "fcvt" if class == Class::FLOATDP1 => {
            let name = |kind: u32, number| format!("{}{number}", ["s", "d", "b", "h"][kind as usize]);
            text.operands = vec![name(word.bits(16, 15), word.d()), name(word.bits(23, 22), word.n())];
        }
        "ret" if word.n() == 30 => text.becomes("ret", &[]),
        "madd" | "msub" | "smaddl" | "umaddl" | "smsubl" | "umsubl" if word.a() == 31 => {
            text.becomes(&mnemonic.replace("maddl", "mull").replace("madd", "mul").replace("msub", "mneg"), &[0, 1, 2]);
        }
        "lslv" | "lsrv" | "asrv" | "rorv" => text.mnemonic.truncate(3),
        "extr" if word.n() == word.m() => text.becomes("ror", &[0, 1, 3]),
        "sbc" if no_left => text.becomes("ngc", &[0, 2]),
        "sbcs" if no_left => text.becomes("ngcs", &[0, 2]),
        "csinc" | "csinv" | "csneg" if word.n() == word.m() => conditional(text, word, mnemonic),
        "ubfm" | "sbfm" | "bfm" => bitfield(text, word, mnemonic),
        "ins" => text.mnemonic = "mov".into(),
        "dup" if class == Class::ASISDONE => text.mnemonic = "mov".into(),
        "umov" if word.m() & 3 == 0 => text.mnemonic = "mov".into(),
        "not" if class == Class::ASIMDMISC => text.mnemonic = "mvn".into(),
        "sshll" | "ushll" | "sshll2" | "ushll2" if word.bits(22, 16).is_power_of_two() => {
            text.becomes(&mnemonic.replace("shll", "xtl"), &[0, 1]);
        }
        _ => {}
    }
}

fn conditional(text: &mut Text, word: Word, mnemonic: &str) {
    let Some(opposite) = CONDITIONS.get(word.bits(15, 12) as usize ^ 1) else { return };
    match (mnemonic, word.n()) {
        ("csinc", 31) => text.becomes("cset", &[0]),
        ("csinv", 31) => text.becomes("csetm", &[0]),
        _ => text.becomes(&mnemonic.replace("cs", "c"), &[0, 1]),
    }
    text.with((*opposite).into());
}

fn bitfield(text: &mut Text, word: Word, mnemonic: &str) {
    let (size, rotation, top) = (u32::from(word.bytes()) * 8, word.bits(21, 16), word.bits(15, 10));
    let (signed, unsigned) = (mnemonic == "sbfm", mnemonic == "ubfm");
    let extends = rotation == 0 && matches!(top, 7 | 15 | 31) && (signed || unsigned && size == 32);
    let (alias, numbers) = match mnemonic {
        "sbfm" | "ubfm" if top + 1 == size => (if signed { "asr" } else { "lsr" }.into(), vec![rotation]),
        "ubfm" if top + 1 == rotation => ("lsl".into(), vec![size - rotation]),
        _ if extends => {
            text.becomes(&format!("{}xt{}", &mnemonic[..1], ["b", "h", "", "w"][top as usize / 8]), &[0]);
            text.with(general_name('w', word.n(), "wzr"));
            return;
        }
        "bfm" if top < rotation => ("bfi".into(), vec![size - rotation, top + 1]),
        "bfm" => ("bfxil".into(), vec![rotation, top + 1 - rotation]),
        _ if top < rotation => (mnemonic.replace('m', "iz"), vec![size - rotation, top + 1]),
        _ => (mnemonic.replace('m', "x"), vec![rotation, top + 1 - rotation]),
    };
    text.becomes(&alias, &[0, 1]);
    text.operands.extend(numbers.iter().map(|number| format!("#{number}")));
}
