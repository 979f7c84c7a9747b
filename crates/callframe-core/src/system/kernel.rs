//! The Linux kernel and its modules.

use super::{System, bare, linux};
use crate::base::Arch;

#[rustfmt::skip]
const NEVER_RETURN: &[&str] = &[
    "panic", "do_exit", "do_group_exit", "do_task_dead", "make_task_dead", "kthread_exit", "kthread_complete_and_exit",
    "__module_put_and_kthread_exit", "__module_put_and_exit", "complete_and_exit", "fortify_panic", "__fortify_panic",
    "usercopy_abort", "__ubsan_handle_builtin_unreachable", "rewind_stack_and_make_dead", "cpu_startup_entry",
    "kunit_try_catch_throw", "__kunit_abort", "machine_real_restart", "stop_this_cpu", "__invalid_creds",
];

pub const fn system(arch: Arch) -> System {
    System { never_return: NEVER_RETURN, canary_offset: linux::of(arch).canary_offset, is_kernel: true, ..bare(arch) }
}
