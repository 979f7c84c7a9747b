//! Instruction sets: each lifts machine code to [`effect`]s and owns its idioms. None knows a file format.

pub mod aarch64;
pub mod effect;
mod x86;

use crate::register::{Register, RegisterSet};
use crate::target::{Arch, Platform};
use crate::units::Address;
use effect::{Effect, Instruction, Sink};

/// Turns the instructions in one run of bytes into effects. It allocates nothing for an instruction.
pub trait Lifter {
    /// Appends the effects of the instruction at `address`. Appends nothing and gives `None` if there is no valid
    /// instruction there, or if the address is outside the lifter's bytes.
    fn lift(&mut self, address: Address, effects: &mut Vec<Effect>) -> Option<Instruction>;
}

/// Where a call leaves its return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Stack,
    Register(Register),
}

/// The registers that have a fixed job.
#[derive(Clone, Copy, Debug)]
pub struct Roles {
    pub stack_pointer: Register,
    pub frame_pointer: Register,
    pub link: Link,
    /// General registers are numbered from 0 up to this count, sp among them.
    pub general_count: u8,
    /// Every register that exists, temporaries apart.
    pub all: RegisterSet,
    /// Every instruction starts at a multiple of this.
    pub instruction_alignment: u8,
    /// What sp must be a multiple of when it is the base of a load or store. It is 1 where any value will do.
    pub base_alignment: u8,
    /// The displacements in [`effect::Space::Thread`] at which platforms keep the stack canary.
    pub canary_offsets: &'static [i64],
    /// The register that holds the GOT's address in a position-independent PLT stub.
    pub stub_base: Option<Register>,
    /// The register that holds the number of a Linux system call, and the numbers of `exit` and `exit_group`.
    pub exit_calls: (Register, [i64; 2]),
}

/// A well-known routine that keeps a private convention.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Helper {
    /// Calling it has just these effects, as seen from the caller after the return: `__chkstk`, `__fentry__`.
    Effects(Vec<Effect>),
    /// A call or jump to it goes to the address in this register: a retpoline, a control-flow guard dispatcher.
    GoesTo(Register),
    /// A jump to it is a return: `__x86_return_thunk`.
    Returns,
}

/// All that the rest of the library knows about an instruction set.
pub trait Isa: Sync {
    fn arch(&self) -> Arch;

    fn roles(&self) -> &'static Roles;

    /// A lifter for `code`, whose first byte is at `start`.
    fn lifter<'a>(&self, code: &'a [u8], start: Address) -> Box<dyn Lifter + 'a>;

    /// The first instruction of `code` as text. `name` gives a name for a branch or call target.
    fn disassemble(&self, code: &[u8], address: Address, name: &dyn Fn(Address) -> Option<String>) -> Option<String>;

    /// The lower-case, full-width name: `rbx`, `xmm6`, `v8`. All parts of a vector register share it.
    fn register_name(&self, register: Register) -> &'static str;

    /// The register's number in DWARF.
    fn dwarf_number(&self, register: Register) -> Option<u16>;

    /// The column of the return address in a DWARF unwind table.
    fn return_address_column(&self) -> u16;

    /// Recognises a helper by its symbol, or where it has none, by the `code` at its start.
    fn helper(&self, platform: Platform, symbol: Option<&str>, code: &[u8]) -> Option<Helper>;

    /// Whether the first instruction of `code` faults unless its memory operand is aligned to 16 bytes or more.
    fn demands_alignment(&self, _code: &[u8]) -> bool {
        false
    }

    /// The register with this DWARF number. For a vector register, its low part.
    fn dwarf_register(&self, number: u16) -> Option<Register> {
        self.roles().all.iter().find(|&register| self.dwarf_number(register) == Some(number))
    }

    /// The register with this name. For a vector register, its low part.
    fn register_named(&self, name: &str) -> Option<Register> {
        self.roles().all.iter().find(|&register| self.register_name(register) == name)
    }
}

/// A short cut for the commonest instructions: lifts the one at the start of `code`, or pushes nothing and gives `None`.
///
/// It is compiled into its caller, so a sink that acts on each effect at once need not ask what kind it is. It leaves
/// returns and indirect transfers, whose effects say where they go, to a [`Lifter`].
#[inline(always)]
pub fn lift_common(arch: Arch, code: &[u8], address: Address, sink: &mut impl Sink) -> Option<Instruction> {
    match arch {
        Arch::X86_64 => x86::common::lift(code.first_chunk()?, address, sink),
        Arch::I386 | Arch::Aarch64 => None,
    }
}

/// The instruction set of an architecture.
pub fn of(arch: Arch) -> &'static dyn Isa {
    match arch {
        Arch::X86_64 => &x86::X86_64,
        Arch::I386 => &x86::I386,
        Arch::Aarch64 => &aarch64::Aarch64,
    }
}
