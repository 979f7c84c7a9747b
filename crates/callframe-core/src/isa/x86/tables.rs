//! Any other instruction: all that it reads and writes, from iced's tables.
//!
//! The tables describe the hardware, where `cvtsi2sd xmm0, eax` reads xmm0 to keep its upper half. Programs mean
//! nothing by such reads, so they are left out here.

use iced_x86::{InstructionInfoFactory, MemorySize, Mnemonic as M, OpAccess, Register as Iced, UsedMemory};

use super::operand::{Lifting, general};
use super::vector::{Vector, mask};
use crate::base::Part;
use crate::isa::{Addressing, Effect, Extent, Operand, StateChange};

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// Reads in the tables that are no use of a register. Each entry cancels one of them.
#[derive(Default)]
struct Excused {
    registers: [Iced; 8],
    count: usize,
}

impl Excused {
    fn add(&mut self, register: Iced) {
        if let Some(entry) = self.registers.get_mut(self.count).filter(|_| register != Iced::None) {
            *entry = register;
            self.count += 1;
        }
    }

    fn take(&mut self, register: Iced) -> bool {
        let entry = self.registers[..self.count].iter_mut().find(|entry| **entry == register);
        entry.map(|entry| *entry = Iced::None).is_some()
    }
}

impl Lifting<'_> {
    #[inline(never)]
    pub fn by_tables(&mut self, tables: &mut InstructionInfoFactory) {
        let mut unmerged = *self.decoded;
        if unmerged.has_op_mask() && !self.is_memory(0) && !unmerged.is_vsib() {
            unmerged.set_zeroing_masking(true);
        }
        let info = tables.info(&unmerged);
        let is_scalar = self.is_scalar();
        let mut excused = self.idle_inputs();

        for used in info.used_memory() {
            if general(used.index()).is_some() {
                excused.add(used.index());
            }
            excused.add(used.base());
            if reads(used.access()) {
                let (from, extent) = self.access(used, used.access() == OpAccess::CondRead);
                self.emit(Effect::Load { to: None, from, extent, signed: false });
            }
        }
        for used in info.used_registers() {
            if reads(used.access()) && !excused.take(used.register()) {
                self.use_register(used.register(), is_scalar);
            }
        }
        for used in info.used_memory().iter().filter(|used| writes(used.access())) {
            let (to, extent) =
                self.access(used, matches!(used.access(), OpAccess::CondWrite | OpAccess::ReadCondWrite));
            self.emit(Effect::Store { to, value: Operand::Unknown, extent });
        }
        for used in info.used_registers().iter().filter(|used| writes(used.access())) {
            self.clobber_register(used.register(), is_scalar);
        }

        if info.used_registers().iter().any(|used| used.register().is_mm()) {
            self.emit(Effect::Change(StateChange::Mmx));
        }
        // iced counts the top-of-stack pointer, which a push lowers.
        match self.decoded.fpu_stack_increment_info().increment() {
            0 => {}
            increment => self.emit(Effect::Change(StateChange::X87(-increment as i8))),
        }
    }

    fn access(&mut self, used: &UsedMemory, is_conditional: bool) -> (Addressing, Extent) {
        let decoded = self.decoded;
        let memory = self.address(used.segment(), used.base(), used.index(), used.scale(), used.displacement());
        let mnemonic = decoded.mnemonic();
        let is_bit_string = matches!(mnemonic, M::Bt | M::Bts | M::Btr | M::Btc) && self.general(1).is_some();
        let is_masked = is_conditional
            || decoded.has_op_mask()
            || matches!(
                mnemonic,
                M::Maskmovq
                    | M::Maskmovdqu
                    | M::Vmaskmovdqu
                    | M::Vmaskmovps
                    | M::Vmaskmovpd
                    | M::Vpmaskmovd
                    | M::Vpmaskmovq
            );
        let extent = match used.memory_size().size() as u16 {
            bytes if bytes == 0 || decoded.is_vsib() || is_bit_string => Extent::Unbounded,
            bytes if is_masked => Extent::AtMost(bytes),
            bytes => Extent::Bytes(bytes),
        };
        (memory, extent)
    }

    fn use_register(&mut self, register: Iced, is_scalar: bool) {
        if let Some(vector) = Vector::of(register) {
            let parts = vector.parts().take(if is_scalar || self.reads_low_halves() { 1 } else { 3 });
            self.effects.extend(parts.map(|(part, ..)| Effect::Use(vector.part(part))));
        } else if let Some(register) = general(register).map(|general| general.register).or(mask(register)) {
            self.emit(Effect::Use(register));
        }
    }

    fn clobber_register(&mut self, register: Iced, is_scalar: bool) {
        if let Some(general) = general(register) {
            self.assign_general(general, Operand::Unknown);
        } else if let Some(vector) = Vector::of(register) {
            let keeps_high = is_scalar && (self.is_legacy() || self.same_register(0, 1));
            let parts = vector.parts().filter(|&(part, ..)| !(keeps_high && part == Part::High));
            self.effects.extend(parts.map(|(part, ..)| Effect::Clobber(vector.part(part))));
        } else if let Some(mask) = mask(register) {
            self.emit(Effect::Clobber(mask));
        }
    }

    /// Whether the instruction computes one number, in the low part of a vector register.
    fn is_scalar(&self) -> bool {
        let decoded = self.decoded;
        match decoded.mnemonic() {
            #[rustfmt::skip]
            M::Cvtsi2ss | M::Cvtsi2sd | M::Vcvtsi2ss | M::Vcvtsi2sd | M::Vcvtsi2sh | M::Vcvtusi2ss | M::Vcvtusi2sd
            | M::Vcvtusi2sh | M::Cvtpi2ps | M::Movss => true,
            M::Vmovss | M::Vmovsd | M::Vmovsh => decoded.op_count() == 3 || self.is_memory(0),
            #[rustfmt::skip]
            M::Insertps | M::Vinsertps | M::Extractps | M::Vextractps | M::Movddup | M::Vmovddup | M::Vbroadcastss
            | M::Vbroadcastsd | M::Vbcstnesh2ps => false,
            _ => {
                matches!(decoded.memory_size(), MemorySize::Float16 | MemorySize::Float32 | MemorySize::Float64)
                    && !decoded.is_vsib()
            }
        }
    }

    /// Whether the instruction widens or repeats what is in the low 64 bits of its sources.
    #[rustfmt::skip]
    fn reads_low_halves(&self) -> bool {
        matches!(
            self.decoded.mnemonic(),
            M::Punpcklbw | M::Punpcklwd | M::Punpckldq | M::Punpcklqdq | M::Unpcklps | M::Unpcklpd | M::Movddup
            | M::Cvtps2pd | M::Cvtdq2pd | M::Movdq2q | M::Vbroadcastss | M::Vbroadcastsd | M::Vpbroadcastb
            | M::Vpbroadcastw | M::Vpbroadcastd | M::Vpbroadcastq
        )
    }

    /// The inputs that the result does not depend on, or that it only merges into.
    fn idle_inputs(&self) -> Excused {
        let mut excused = Excused::default();
        let mut excuse = |operand| excused.add(self.register(operand));
        // The first source: the destination itself in a legacy form.
        let first = u32::from(!self.is_legacy());
        match self.decoded.mnemonic() {
            #[rustfmt::skip]
            M::Cvtsi2ss | M::Cvtsi2sd | M::Cvtss2sd | M::Cvtsd2ss | M::Cvtpi2ps | M::Sqrtss | M::Sqrtsd | M::Rcpss
            | M::Rsqrtss | M::Roundss | M::Roundsd | M::Movss | M::Pinsrb | M::Pinsrw | M::Pinsrd | M::Insertps
            | M::Vcvtsi2ss | M::Vcvtsi2sd | M::Vcvtsi2sh | M::Vcvtusi2ss | M::Vcvtusi2sd | M::Vcvtusi2sh | M::Vcvtss2sd
            | M::Vcvtsd2ss | M::Vcvtsh2ss | M::Vcvtsh2sd | M::Vcvtss2sh | M::Vcvtsd2sh | M::Vsqrtss | M::Vsqrtsd
            | M::Vsqrtsh | M::Vrcpss | M::Vrcpsh | M::Vrsqrtss | M::Vrsqrtsh | M::Vrcp14ss | M::Vrcp14sd | M::Vrsqrt14ss
            | M::Vrsqrt14sd | M::Vroundss | M::Vroundsd | M::Vrndscaless | M::Vrndscalesd | M::Vrndscalesh
            | M::Vgetexpss | M::Vgetexpsd | M::Vgetmantss | M::Vgetmantsd | M::Vreducess | M::Vreducesd | M::Vpinsrb
            | M::Vpinsrw | M::Vpinsrd | M::Vinsertps => excuse(first),
            M::Vmovss | M::Vmovsd | M::Vmovsh if self.decoded.op_count() == 3 => excuse(1),
            #[rustfmt::skip]
            M::Pcmpeqb | M::Pcmpeqw | M::Pcmpeqd | M::Pcmpeqq | M::Pcmpgtb | M::Pcmpgtw | M::Pcmpgtd | M::Pcmpgtq
            | M::Vpcmpeqb | M::Vpcmpeqw | M::Vpcmpeqd | M::Vpcmpeqq | M::Vpcmpgtb | M::Vpcmpgtw | M::Vpcmpgtd
            | M::Vpcmpgtq | M::Psubb | M::Psubw | M::Psubd | M::Psubq | M::Vpsubb | M::Vpsubw | M::Vpsubd | M::Vpsubq
            | M::Pandn | M::Andnps | M::Andnpd | M::Vpandn | M::Vandnps | M::Vandnpd | M::Vpxord | M::Vpxorq | M::Vxorps
            | M::Vxorpd | M::Kxorb | M::Kxorw | M::Kxord | M::Kxorq | M::Kxnorb | M::Kxnorw | M::Kxnord | M::Kxnorq
                if self.same_register(first, first + 1) => (first..first + 2).for_each(excuse),
            // The predicates "false" and "true".
            M::Vcmpps | M::Vcmppd if self.decoded.immediate8() & 0xb == 0xb => (1..3).for_each(excuse),
            M::Vpternlogd | M::Vpternlogq => {
                let table = self.decoded.immediate8();
                for (operand, distance, rows) in [(0, 4, 0x0f), (1, 2, 0x33), (2, 1, 0x55)] {
                    if (table >> distance) & rows == table & rows {
                        excuse(operand);
                    }
                }
            }
            // These leave their destination alone in some cases, and `cpuid` reads ecx for some leaves only.
            M::Bsf | M::Bsr | M::Rdsspd | M::Rdsspq if !self.same_register(0, 1) => excuse(0),
            M::Cpuid => excused.add(Iced::ECX),
            _ if self.decoded.is_vsib() => excuse(0), // A gather merges too.
            _ => {}
        }
        excused
    }
}
