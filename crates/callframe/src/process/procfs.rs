//! What `/proc` says of a running process.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;

use super::{Auxv, Mapping, Memory, path_from};
use crate::target::Arch;
use crate::units::Address;

/// The memory of a traced process. Open it again after an `exec`.
pub struct LiveMemory(File);

impl LiveMemory {
    pub fn open(pid: u32) -> io::Result<Self> {
        File::open(format!("/proc/{pid}/mem")).map(Self)
    }
}

impl Memory for LiveMemory {
    fn read(&self, address: Address, buffer: &mut [u8]) -> Option<()> {
        self.0.read_exact_at(buffer, address.0).ok()
    }
}

pub fn auxv(pid: u32, arch: Arch) -> io::Result<Auxv> {
    Ok(Auxv::parse(arch, &fs::read(format!("/proc/{pid}/auxv"))?))
}

pub fn mappings(pid: u32) -> io::Result<Vec<Mapping>> {
    Ok(fs::read(format!("/proc/{pid}/maps"))?.split(|&byte| byte == b'\n').filter_map(mapping).collect())
}

/// Reads `start-end permissions offset device inode path`.
fn mapping(line: &[u8]) -> Option<Mapping> {
    let mut fields = line.splitn(6, |&byte| byte == b' ');
    let mut text = || std::str::from_utf8(fields.next()?).ok();
    let ((start, end), permissions, offset) = (text()?.split_once('-')?, text()?, text()?);
    let offset = u64::from_str_radix(offset, 16).ok()?;
    let path = fields.nth(2).map(<[u8]>::trim_ascii_start).filter(|path| path.starts_with(b"/"));
    Some(Mapping {
        range: start.parse().ok()?..end.parse().ok()?,
        executable: permissions.contains('x'),
        file: path.map(|path| (path_from(path), offset)),
    })
}

pub fn thread_ids(pid: u32) -> io::Result<Vec<u32>> {
    let entries = fs::read_dir(format!("/proc/{pid}/task"))?;
    Ok(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}

/// A field of a thread's `status`, such as `Name` or `TracerPid`.
pub fn status(thread: u32, field: &str) -> Option<String> {
    let text = fs::read(format!("/proc/{thread}/status")).ok()?;
    let text = String::from_utf8_lossy(&text);
    text.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().to_owned()))
}
