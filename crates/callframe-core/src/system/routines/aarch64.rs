//! Routines that compilers call with a private convention. `_mcount` is not one: here it is an ordinary function.

use crate::base::register::Register;
use crate::base::register::aarch64::x;
use crate::base::target::{Platform, Target};
use crate::isa::effect::Effect;
use crate::system::Helper;

pub fn recognise(Target { platform, .. }: Target, symbol: Option<&str>, code: &[u8]) -> Option<Helper> {
    let Some(symbol) = symbol else {
        return (platform == Platform::Windows && is_stack_probe(code)).then(|| stack_probe(x(15)));
    };
    match (platform, symbol.trim_start_matches('_')) {
        (Platform::Windows, "chkstk" | "chkstk_ms") => Some(stack_probe(x(15))),
        (Platform::Apple, "chkstk_darwin") => Some(stack_probe(x(9))),
        (Platform::Windows, "guard_check_icall" | "guard_check_icall_fptr") => Some(stack_probe(x(15))),
        // The kernel's tracing entry is called before the prologue, with the return address parked in x9.
        (Platform::LinuxKernel, "ftrace_caller" | "ftrace_regs_caller") => {
            Some(Helper::Effects(vec![Effect::Clobber(x(16)), Effect::Clobber(x(17))]))
        }
        (Platform::Apple, "tlv_bootstrap") => Some(thread_local(&[0, 16, 17])),
        (Platform::Linux, "dl_tlsdesc") => Some(thread_local(&[0])),
        // The wrapper of a C++ thread-local variable saves nearly every register on Apple's systems.
        (Platform::Apple, name) if name.starts_with("ZTW") => {
            Some(Helper::Effects([0, 9, 15, 16, 17].map(x).map(Effect::Clobber).into()))
        }
        (_, name) => {
            let number = name.strip_prefix("llvm_slsblr_thunk_x").or(name.strip_prefix("call_indirect_x"))?;
            number.parse().ok().filter(|&number| number < 31).map(|number| Helper::GoesTo(x(number)))
        }
    }
}

/// A routine that takes a descriptor in x0 and finds a thread's variable.
fn thread_local(changed: &[u8]) -> Helper {
    let clobbers = changed.iter().map(|&number| Effect::Clobber(x(number)));
    Helper::Effects([Effect::Use(x(0))].into_iter().chain(clobbers).collect())
}

/// A routine that takes one register and changes only the two that any veneer may.
fn stack_probe(argument: Register) -> Helper {
    Helper::Effects(vec![Effect::Use(argument), Effect::Clobber(x(16)), Effect::Clobber(x(17))])
}

/// A Windows probe starts by scaling x15, which counts 16 bytes and is no argument of an ordinary function.
fn is_stack_probe(code: &[u8]) -> bool {
    code.as_chunks().0.iter().take(2).map(|&bytes| u32::from_le_bytes(bytes)).any(|word| {
        let shifts = word & !1 == 0xd37c_edf0; // lsl x16 or x17, x15, #4
        let subtracts = word & 0xdfff_fffe == 0xcb2f_73f0; // subs x16 or x17, sp, x15, lsl #4
        shifts || subtracts
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_local_lookup_changes_only_its_result() {
        let Some(Helper::Effects(effects)) = recognise(
            Target { arch: crate::base::target::Arch::Aarch64, platform: Platform::Linux },
            Some(crate::image::TLS_DESCRIPTOR),
            &[],
        ) else {
            panic!("not a helper");
        };
        assert_eq!(effects.iter().filter_map(Effect::written).collect::<Vec<_>>(), [x(0)]);
    }
}
