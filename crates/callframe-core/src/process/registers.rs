//! A thread's general registers, and the orders in which Linux stores them.

use super::words;
use crate::base::register::{Register, aarch64, x86};
use crate::base::target::Arch;
use crate::base::units::Address;

/// The program counter, and those general registers whose values are known.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registers {
    /// The address of the next instruction.
    pub pc: Address,
    values: [u64; 32],
    known: u32,
}

/// Where each register lies in an array of words.
struct Order {
    /// The position of each general register, by its number.
    general: &'static [u8],
    pc: usize,
}

const IN_SEQUENCE: Order = Order {
    general: &[
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29,
        30, 31,
    ],
    pc: 32,
};

impl Registers {
    /// Knows only the program counter.
    pub fn new(pc: Address) -> Self {
        Self { pc, values: [0; 32], known: 0 }
    }

    /// The value of a general register, if it is known.
    pub fn get(&self, register: Register) -> Option<u64> {
        (register.is_general() && self.known >> register.index() & 1 == 1).then(|| self.values[register.index()])
    }

    /// Gives a general register a value. Other registers are not kept.
    pub fn set(&mut self, register: Register, value: u64) {
        if register.is_general() {
            self.values[register.index()] = value;
            self.known |= 1 << register.index();
        }
    }

    /// Makes a register unknown.
    pub fn forget(&mut self, register: Register) {
        if register.is_general() {
            self.values[register.index()] = 0;
            self.known &= !(1 << register.index());
        }
    }

    /// The known registers, in the order of their numbers.
    pub fn iter(&self) -> impl Iterator<Item = (Register, u64)> {
        (0..32).map(Register::general).filter_map(|register| Some((register, self.get(register)?)))
    }

    /// The stack pointer, if it is known.
    pub fn sp(&self, arch: Arch) -> Option<Address> {
        self.get(if arch == Arch::Aarch64 { aarch64::SP } else { x86::RSP }).map(Address)
    }

    /// Reads the `NT_PRSTATUS` register set, as ptrace and core files give it.
    pub fn from_register_set(arch: Arch, bytes: &[u8]) -> Option<Self> {
        let order = match arch {
            Arch::X86_64 => Order { general: &[10, 11, 12, 5, 19, 4, 13, 14, 9, 8, 7, 6, 3, 2, 1, 0], pc: 16 },
            Arch::I386 => Order { general: &[6, 1, 2, 0, 15, 5, 3, 4], pc: 12 },
            Arch::Aarch64 => IN_SEQUENCE,
        };
        Self::from_words(arch, bytes, &order)
    }

    /// Reads the registers of a `sigcontext`, from the first one on.
    pub fn from_signal_context(arch: Arch, bytes: &[u8]) -> Option<Self> {
        let order = match arch {
            Arch::X86_64 => Order { general: &[13, 14, 12, 11, 15, 10, 9, 8, 0, 1, 2, 3, 4, 5, 6, 7], pc: 16 },
            Arch::I386 => Order { general: &[11, 10, 9, 8, 7, 6, 5, 4], pc: 14 },
            Arch::Aarch64 => IN_SEQUENCE,
        };
        Self::from_words(arch, bytes, &order)
    }

    fn from_words(arch: Arch, bytes: &[u8], order: &Order) -> Option<Self> {
        let word = |position: usize| words(arch, bytes).nth(position);
        let mut registers = Self::new(Address(word(order.pc)?));
        for (number, &position) in (0..).zip(order.general) {
            registers.set(Register::general(number), word(position.into())?);
        }
        Some(registers)
    }
}
