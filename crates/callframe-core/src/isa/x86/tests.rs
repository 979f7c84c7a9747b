//! What running an instruction cannot show: flow, idioms and text.

use super::{I386, X86, X86_64};
use crate::base::register::x86::{RAX, RSP};
use crate::base::{Address, CodeAddress, Part, Register};
use crate::isa::{Addressing, Condition, Effect, Flow, Instruction, Isa, Operand, StateChange};

const START: Address = Address(0x1000);

fn lift(isa: &X86, code: &[u8]) -> (Instruction, Vec<Effect>) {
    let mut effects = Vec::new();
    (isa.lifter(code, START).lift(CodeAddress::usual(START), &mut effects).expect("a valid instruction"), effects)
}

fn read(isa: &X86, code: &[u8]) -> Vec<Register> {
    lift(isa, code).1.iter().flat_map(Effect::read).collect()
}

#[test]
fn idioms_read_nothing() {
    let idioms: [&[u8]; 11] = [
        b"\x31\xc0",                     // xor eax, eax
        b"\x19\xc0",                     // sbb eax, eax
        b"\x83\xc8\xff",                 // or eax, -1
        b"\x83\xe0\x00",                 // and eax, 0
        b"\x0f\x94\xc0",                 // sete al
        b"\x66\x0f\x76\xc0",             // pcmpeqd xmm0, xmm0
        b"\xc5\xf5\xef\xc1",             // vpxor ymm0, ymm1, ymm1
        b"\xc5\xf5\x76\xc1",             // vpcmpeqd ymm0, ymm1, ymm1
        b"\x62\xf3\x7d\x48\x25\xc0\xff", // vpternlogd zmm0, zmm0, zmm0, 0xff
        b"\xc5\xfc\x46\xc8",             // kxnorw k1, k0, k0
        b"\x0f\x1f\x44\x00\x00",         // nop [rax+rax]
    ];
    for code in idioms {
        assert_eq!(read(&X86_64, code), [], "{code:x?}");
    }
}

#[test]
fn a_merged_register_is_not_used() {
    assert_eq!(read(&X86_64, b"\xf2\x0f\x2a\xd0"), [RAX]); // cvtsi2sd xmm2, eax
    assert_eq!(read(&X86_64, b"\xc5\xe3\x2a\xd0"), [RAX]); // vcvtsi2sd xmm2, xmm3, eax
    assert_eq!(read(&X86_64, b"\xf2\x0f\x51\xd1"), [Register::vector(1, Part::Low)]); // sqrtsd xmm2, xmm1
    assert_eq!(read(&X86_64, b"\xf2\x0f\x51\xd2"), [Register::vector(2, Part::Low)]); // sqrtsd xmm2, xmm2
}

#[test]
fn a_move_to_itself_writes_only_if_it_clears_the_upper_half() {
    assert_eq!(lift(&I386, b"\x89\xff").1, []);
    assert_eq!(lift(&X86_64, b"\x89\xff").1.len(), 1);
    assert_eq!(lift(&X86_64, b"\xf0\x48\x83\x0c\x24\x00").1, []); // lock or [rsp], 0
    assert!(lift(&I386, b"\x8d\x74\x26\x00").0.is_padding); // lea esi, [esi]
}

#[test]
fn a_call_of_a_pop_is_a_push() {
    let (instruction, effects) = lift(&I386, b"\xe8\0\0\0\0\x5b");
    assert_eq!(instruction.flow, Flow::Next);
    assert!(matches!(effects[1], Effect::Store { value: Operand::Constant(0x1005), .. }));
    assert_eq!(lift(&I386, b"\xe8\0\0\0\0\xc3").0.flow, Flow::call(Address(0x1005), crate::isa::Link::Stack));
}

#[test]
fn control_goes_where_the_instruction_says() {
    let above = Flow::Branch { target: Address(0x1012), condition: Condition::Above };
    assert_eq!(lift(&X86_64, b"\x77\x10").0.flow, above);
    assert_eq!(lift(&X86_64, b"\x0f\x0b").0.flow, Flow::Trap);
    assert_eq!(lift(&X86_64, b"\x48\xcf").0.flow, Flow::Leave);
    assert_eq!(lift(&I386, b"\xc2\x08\x00").1[1], Effect::add(RSP, RSP, 12, 4));
    assert!(lift(&I386, b"\x65\xff\x15\x10\0\0\0").1.contains(&Effect::Change(StateChange::SystemCall)));
    let (jump, effects) = lift(&X86_64, b"\xff\x25\x10\0\0\0");
    assert!(matches!(jump.flow, Flow::JumpTo(_)));
    assert!(matches!(effects[0], Effect::Load { from, .. } if from == Addressing::absolute(Address(0x1016))));
}

#[test]
fn x87_pushes_are_positive() {
    assert_eq!(lift(&I386, b"\xd9\xe8").1, [Effect::Change(StateChange::X87(1))]); // fld1
    assert_eq!(lift(&I386, b"\xde\xd9").1, [Effect::Change(StateChange::X87(-2))]); // fcompp
}

#[test]
fn text_is_intel_syntax() {
    let text = |code: &[u8]| {
        X86_64.disassemble(code, CodeAddress::usual(START), &|_, is_branch| is_branch.then(|| "f".into())).unwrap()
    };
    assert_eq!(text(b"\x49\x89\xd4"), "mov r12, rdx");
    assert_eq!(text(b"\x48\x83\xe4\xf0"), "and rsp, -0x10");
    assert_eq!(text(b"\x89\x7d\xec"), "mov [rbp-0x14], edi");
    assert_eq!(text(b"\xe8\x10\0\0\0"), "call f");
}

#[test]
fn any_bytes_lift_or_append_nothing() {
    let mut random = fastrand::Rng::with_seed(1);
    let code: Vec<u8> = std::iter::repeat_with(|| random.u8(..)).take(200_000).collect();
    for isa in [&X86_64, &I386] {
        let mut lifter = isa.lifter(&code, START);
        for offset in -1..=code.len() as i64 {
            let mut effects = Vec::new();
            assert!(
                lifter.lift(CodeAddress::usual(START.offset(offset)), &mut effects).is_some() || effects.is_empty()
            );
        }
    }
}
