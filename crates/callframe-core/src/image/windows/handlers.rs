//! The exception handlers of 32-bit Windows, which no table lists: a function stores their address in its frame.

use std::ops::Range;

use crate::base::Address;
use crate::image::{Image, SymbolKind};
use crate::system::UnwindScheme;

/// The longest that a handler's stub is, with its checks of the security cookie.
const LONGEST_STUB: usize = 96;
/// In a stripped file, a function seems to end before the blocks that only an exception leads to.
const FARTHEST_BLOCK: u64 = 4096;

impl Image {
    pub fn has_unlisted_handlers(&self) -> bool {
        matches!(self.system().unwinding, UnwindScheme::HandlerChain(_))
    }

    /// Whether `address`, which `function` mentions, describes a `catch` or `__except` block of that function.
    pub fn describes_a_catch(&self, address: Address, function: &Range<Address>) -> bool {
        if self.is_code(address) {
            // The fourth field of a `FuncInfo` counts its `try` blocks.
            self.function_info(address).and_then(|info| self.unsigned_at(info + 12, 4)).is_some_and(|count| count > 0)
        } else {
            // `_except_handler4` puts the places of two cookies before the scopes.
            self.has_except_block(address, -1, function) || self.has_except_block(address + 16, -2, function)
        }
    }

    /// What the stub at `address` hands to the C++ runtime, with `mov eax, info` and a jump.
    fn function_info(&self, address: Address) -> Option<Address> {
        let code = self.bytes_at(address)?;
        let code = &code[..code.len().min(LONGEST_STUB)];
        let first = &code[code.iter().position(|&byte| byte != 0x90)?..];
        // One that checks the cookie first loads the frame from its arguments.
        matches!(first, [0xb8, ..] | [0x8b, _, 0x24, ..]).then_some(())?;
        let load = code.windows(6).position(|bytes| matches!(bytes, [0xb8, _, _, _, _, 0xe9]))?;
        let info = Address(self.unsigned_at(address + load as u64 + 1, 4)?);
        matches!(self.unsigned_at(info, 4)? & 0x1fff_ffff, 0x1993_0520..=0x1993_0522).then_some(info)
    }

    /// Reads scopes, each of which is its enclosing scope, its filter and its block. A `__finally` has no filter.
    fn has_except_block(&self, table: Address, outermost: i64, function: &Range<Address>) -> bool {
        let is_own = |block: Address| {
            (function.start + 1..function.end + FARTHEST_BLOCK).contains(&block)
                && self.is_code(block)
                && self.symbols_at(block).iter().all(|symbol| symbol.kind != SymbolKind::Function)
        };
        let filter_of = |index: u64| {
            let field = |offset: u64| self.unsigned_at(table + 12 * index + offset, 4);
            let enclosing = i64::from(field(0)? as i32);
            let is_scope = enclosing == outermost || (0..index as i64).contains(&enclosing);
            (is_scope && is_own(Address(field(8)?))).then(|| field(4))?
        };
        (0..).map_while(filter_of).any(|filter| self.is_code(Address(filter)))
    }
}
