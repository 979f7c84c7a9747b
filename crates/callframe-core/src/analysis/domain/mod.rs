//! The abstract domain: what a register or stack slot is known to hold, and what each effect does to that.

mod machine;
mod snapshots;
mod state;
mod terms;
mod value;

pub use machine::{Access, Machine};
pub use snapshots::{SnapshotId, Snapshots};
pub use state::{KnownSlot, State};
pub use terms::{Anchor, AnchorKind, BaseKind, Position, Table, Term, Terms};
pub use value::{AnchorId, TermId, Value, ValueKind};
