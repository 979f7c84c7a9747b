//! Recognises Linux's `exit` system call, after which assembly has data or another function.

use super::fixpoint::Fixpoint;
use crate::image::Kind;
use crate::isa::effect::{Effect, Mode, Operand, Operation};
use crate::target::Platform;

impl Fixpoint<'_> {
    /// Whether it is worth a look. A compiler puts valid code after every system call.
    pub(super) fn may_end_in_exit(&self) -> bool {
        let image = self.program.image;
        image.target().platform == Platform::Linux && (image.kind() == Kind::Object || !self.function.is_sized)
    }

    /// Whether the last instruction is an `exit`. The two indexes are of its block's first effect, and of its own.
    pub(super) fn is_exit(&self, block: usize, instruction: usize) -> bool {
        let (register, numbers) = self.program.roles.exit_calls;
        let (before, own) = self.graph.effects[block..].split_at(instruction - block);
        own.contains(&Effect::Mode(Mode::SystemCall))
            && matches!(
                before.iter().rfind(|effect| effect.written() == Some(register)),
                Some(Effect::Set { operation: Operation::Copy, right: Operand::Constant(number), .. })
                    if numbers.contains(number)
            )
    }
}
