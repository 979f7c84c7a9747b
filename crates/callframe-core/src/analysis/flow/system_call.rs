//! Recognises Linux's `exit` system call, after which assembly has data or another function.

use super::fixpoint::Fixpoint;
use crate::image::ImageKind;
use crate::isa::{Effect, Operand, Operation, StateChange};

impl Fixpoint<'_> {
    /// Whether it is worth a look. A compiler puts valid code after every system call.
    pub(super) fn may_end_in_exit(&self) -> bool {
        let image = self.program.image;
        image.system().exit_calls.is_some() && (image.kind() == ImageKind::Object || !self.function.is_sized)
    }

    /// Whether the last instruction is an `exit`. The two indexes are of its block's first effect, and of its own.
    pub(super) fn is_exit(&self, block: usize, instruction: usize) -> bool {
        let Some((register, numbers)) = self.program.image.system().exit_calls else { return false };
        let (before, own) = self.graph.effects[block..].split_at(instruction - block);
        own.contains(&Effect::Change(StateChange::SystemCall))
            && matches!(
                before.iter().rfind(|effect| effect.written() == Some(register)),
                Some(Effect::Set { operation: Operation::Copy, right: Operand::Constant(number), .. })
                    if numbers.contains(number)
            )
    }
}
