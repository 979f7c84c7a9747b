//! Instructions as text, in Intel syntax.

use iced_x86::{Decoder, DecoderOptions, Formatter, Instruction, IntelFormatter, OpKind, SymbolResolver, SymbolResult};

use crate::base::Address;

/// The name of the one address that an instruction refers to.
struct TargetName(u64, String);

impl SymbolResolver for TargetName {
    fn symbol(&mut self, _: &Instruction, _: u32, _: Option<u32>, address: u64, _: u32) -> Option<SymbolResult<'_>> {
        (address == self.0).then(|| SymbolResult::with_str(address, &self.1))
    }
}

pub fn disassemble(bitness: u32, code: &[u8], address: Address, name: crate::isa::Namer) -> Option<String> {
    let instruction = Decoder::with_ip(bitness, code, address.0, DecoderOptions::NONE).decode();
    if instruction.is_invalid() {
        return None;
    }
    let wide = |&operand: &u32| {
        matches!(instruction.op_kind(operand), OpKind::Immediate32 | OpKind::Immediate32to64 | OpKind::Immediate64)
    };
    let is_absolute = (0..instruction.op_count()).any(|it| instruction.op_kind(it) == OpKind::Memory)
        && !instruction.is_ip_rel_memory_operand();
    let is_branch = super::operand::is_near_branch(instruction.op0_kind());
    let target = match (0..instruction.op_count()).find(wide) {
        _ if is_branch => Some(instruction.near_branch_target()),
        Some(operand) => Some(instruction.immediate(operand)),
        None => is_absolute.then(|| instruction.memory_displacement64()),
    };
    let named = target.and_then(|target| name(Address(target), is_branch));
    let target = target.unwrap_or_default();
    let resolver = named.map(|name| Box::new(TargetName(target, name)) as Box<dyn SymbolResolver>);

    let mut formatter = IntelFormatter::with_options(resolver, None);
    let options = formatter.options_mut();
    options.set_hex_prefix("0x");
    options.set_hex_suffix("");
    options.set_uppercase_hex(false);
    options.set_add_leading_zero_to_hex_numbers(false);
    options.set_branch_leading_zeros(false);
    options.set_show_branch_size(false);
    options.set_space_after_operand_separator(true);
    options.set_rip_relative_addresses(true);
    // A mask or a step that was sign-extended reads better as `-0x10` than as sixteen digits.
    options.set_signed_immediate_operands(super::operand::is_sign_extended(instruction.op1_kind()));
    let mut text = String::new();
    formatter.format(&instruction, &mut text);
    Some(text)
}
