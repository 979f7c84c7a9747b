//! Seeded properties of the lattice and the transfer function, and flow that no supported instruction set has yet.

mod lattice;
mod scripted;
mod transfer;

use std::process::Command;
use std::sync::LazyLock;

use crate::image::{self, Image};

/// The bytes of code in [`IMAGE`], all of them in the function `f`.
const CODE_SIZE: u64 = 256;

/// An object whose code is only room: the tests bring their own effects.
static IMAGE: LazyLock<Image> = LazyLock::new(|| {
    let folder = tempfile::tempdir().unwrap();
    let source = format!(".text\n.globl f\n.type f, %function\nf: .fill {CODE_SIZE}, 1, 6\n.size f, {CODE_SIZE}\n");
    std::fs::write(folder.path().join("f.s"), source).unwrap();
    assert!(Command::new("cc").args(["-c", "f.s"]).current_dir(&folder).status().unwrap().success());
    image::open(&folder.path().join("f.o")).unwrap().into_iter().next().unwrap().unwrap()
});
