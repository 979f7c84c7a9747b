//! What the user knows that closes a gap.

use crate::base::ByteSize;

/// Picks functions. It is asked about each spelling of a name.
pub type Selector<'a> = Box<dyn Fn(&str) -> bool + Sync + 'a>;

/// A fact about the functions that a selector picks. Of two of one kind, the later holds; targets and handlers add up.
pub struct Assumption<'a> {
    pub function: Selector<'a>,
    pub fact: Assumed<'a>,
    /// How a result that rests on it says so.
    pub statement: String,
}

pub enum Assumed<'a> {
    /// The indirect calls that the code leaves open go to these functions only.
    Targets(Vec<Selector<'a>>),
    /// At most this many calls of the function are nested.
    Recursion(u32),
    /// A call of the function uses at most this much, if no file defines it.
    External(ByteSize),
    /// The same for a function that a file does define, whatever its code says.
    Opaque(ByteSize),
    /// The function allocates at most this much at run time.
    Dynamic(ByteSize),
    /// While the function is a root, one of these may run on top of it, after the system has pushed `entry` bytes.
    Handler { handlers: Selector<'a>, entry: ByteSize },
}
