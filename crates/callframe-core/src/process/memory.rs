//! Reading another program's memory.

use crate::base::{Address, Arch};

/// The memory of a process, or the part of it that was kept.
pub trait Memory {
    /// Fills `buffer` from `address` on. Gives `None` unless every byte could be read.
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()>;

    /// The pointer-sized number at `address`.
    fn word(&self, arch: Arch, address: Address) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes[..arch.word_size().into()])?;
        Some(u64::from_le_bytes(bytes))
    }

    fn bytes(&self, address: Address, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read(address, &mut bytes).map(|()| bytes)
    }
}

/// One run of memory that was copied out, such as a sampled stack.
#[derive(Clone, Copy, Debug)]
pub struct MemoryBlock<'a> {
    pub start: Address,
    pub bytes: &'a [u8],
}

impl Memory for MemoryBlock<'_> {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        let from = usize::try_from(address - self.start).ok()?;
        buffer.copy_from_slice(self.bytes.get(from..)?.get(..buffer.len())?);
        Some(())
    }
}
