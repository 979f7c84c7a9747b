//! The assembly for each instruction set.

use core::arch::{asm, naked_asm};

#[cfg(not(any(target_arch = "x86_64", target_arch = "x86", target_arch = "aarch64")))]
compile_error!("callframe-ip supports x86-64, i386 and AArch64");

/// A function's frame pointer and stack pointer.
#[derive(Clone, Copy)]
pub struct Pointers {
    pub(crate) frame: usize,
    pub(crate) stack: usize,
}

impl Pointers {
    /// Reads the registers of the function into which this is inlined.
    ///
    /// Inline assembly would not do: the optimiser may put it before the prologue, where the frame pointer is still
    /// the caller's. It must set the frame up before a call, unless that is a tail call.
    #[inline(always)]
    pub fn read() -> Self {
        let pointers = Self { frame: frame_pointer(), stack: stack_pointer() };
        // SAFETY: it is empty, and only keeps the calls above from being the last thing that a function does.
        unsafe { asm!("", options(nomem, nostack, preserves_flags)) };
        pointers
    }
}

#[unsafe(naked)]
extern "C" fn frame_pointer() -> usize {
    cfg_select! {
        // There rbp may point anywhere in a frame. Zero makes every use fail.
        all(target_arch = "x86_64", any(windows, target_os = "uefi")) => naked_asm!("xor eax, eax", "ret"),
        target_arch = "x86_64" => naked_asm!("mov rax, rbp", "ret"),
        target_arch = "x86" => naked_asm!("mov eax, ebp", "ret"),
        _ => naked_asm!("hint #34", "mov x0, x29", "ret"),
    }
}

#[unsafe(naked)]
extern "C" fn stack_pointer() -> usize {
    cfg_select! {
        target_arch = "x86_64" => naked_asm!("lea rax, [rsp + 8]", "ret"),
        target_arch = "x86" => naked_asm!("lea eax, [esp + 4]", "ret"),
        _ => naked_asm!("hint #34", "mov x0, sp", "ret"),
    }
}

#[cfg(target_arch = "aarch64")]
pub(crate) fn strip_signature(mut address: usize) -> usize {
    // SAFETY: `xpaclri` changes only x30, and does nothing on a processor with no pointer authentication.
    unsafe { asm!("hint #7", inout("x30") address, options(pure, nomem, nostack, preserves_flags)) };
    address
}

#[cfg(not(target_arch = "aarch64"))]
pub(crate) fn strip_signature(address: usize) -> usize {
    address
}

/// The assembly stays in a macro so that its debug information names the user's line.
#[doc(hidden)]
#[macro_export]
macro_rules! __this_ip {
    () => {{
        let address: usize;
        // SAFETY: each form writes only its output. The one for i386 leaves the stack as it was.
        #[allow(unused_unsafe)]
        unsafe {
            #[cfg(target_arch = "x86_64")]
            ::core::arch::asm!("nop", "2: lea {}, [rip + 2b]", out(reg) address, options(nomem, nostack, preserves_flags));
            #[cfg(target_arch = "x86")]
            ::core::arch::asm!("call 2f", "2: pop {0}", "inc {0}", out(reg) address, options(nomem));
            #[cfg(target_arch = "aarch64")]
            ::core::arch::asm!("nop", "adr {}, .", out(reg) address, options(nomem, nostack, preserves_flags));
        }
        address
    }};
}
