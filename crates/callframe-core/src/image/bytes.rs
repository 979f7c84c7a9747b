//! Bytes that many owners share, and the text and records in them.

use std::fmt;
use std::fs::File;
use std::ops::{Deref, Range};
use std::path::Path;
use std::sync::Arc;

use memmap2::Mmap;

use crate::base::Error;

enum Buffer {
    Mapped(Mmap),
    Owned(Vec<u8>),
}

/// A part of a mapped file or of a buffer. Cloning and slicing copy nothing.
#[derive(Clone, Default)]
pub struct SharedBytes {
    buffer: Option<Arc<Buffer>>,
    range: Range<usize>,
}

impl SharedBytes {
    /// Maps a regular file.
    #[allow(unsafe_code)]
    pub fn map(path: &Path) -> Result<Self, Error> {
        // Opening a FIFO would wait for a writer, and a device may never end.
        if !path.metadata()?.is_file() {
            return Err(Error::unsupported("not a regular file").with_remedy("name a file on disk"));
        }
        // SAFETY: the mapping is only read. As with any linker or debugger, the file must not change meanwhile.
        let map = unsafe { Mmap::map(&File::open(path)?) }?;
        Ok(Self { range: 0..map.len(), buffer: Some(Arc::new(Buffer::Mapped(map))) })
    }

    /// The `size` bytes at `offset`, if they are all there.
    pub fn slice(&self, offset: u64, size: u64) -> Option<Self> {
        let start = self.range.start.checked_add(offset.try_into().ok()?)?;
        let end = start.checked_add(size.try_into().ok()?)?;
        (end <= self.range.end).then(|| Self { buffer: self.buffer.clone(), range: start..end })
    }

    /// Everything from `offset` on.
    pub fn skip(&self, offset: u64) -> Option<Self> {
        self.slice(offset, (self.len() as u64).checked_sub(offset)?)
    }
}

impl From<Vec<u8>> for SharedBytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), buffer: Some(Arc::new(Buffer::Owned(bytes))) }
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for SharedBytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self.buffer.as_deref() {
            Some(Buffer::Mapped(map)) => &map[self.range.clone()],
            Some(Buffer::Owned(bytes)) => &bytes[self.range.clone()],
            None => &[],
        }
    }
}

// SAFETY: the bytes lie behind an `Arc` and are never changed, so moving the handle does not move them.
#[allow(unsafe_code)]
unsafe impl gimli::StableDeref for SharedBytes {}
// SAFETY: a clone points at the same bytes.
#[allow(unsafe_code)]
unsafe impl gimli::CloneStableDeref for SharedBytes {}

impl fmt::Debug for SharedBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SharedBytes({})", self.len())
    }
}

/// The bytes from `offset` up to the next NUL, or to the end.
pub(super) fn c_string(bytes: &[u8], offset: u64) -> &[u8] {
    let rest = usize::try_from(offset).ok().and_then(|offset| bytes.get(offset..)).unwrap_or_default();
    std::ffi::CStr::from_bytes_until_nul(rest).map_or(rest, |text| text.to_bytes())
}

pub(super) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// As many whole records as `bytes` holds.
pub(super) fn records<T: object::Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(records, _)| records)
}
