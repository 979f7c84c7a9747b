//! The `.pdata` tables of 64-bit Windows, and the handlers that they name.

pub(in crate::image) mod arm64;
mod catch;
pub(in crate::image) mod x64;

use std::ops::Range;

use super::{CallSite, TableRow, UnwindRange, lsda};
use crate::base::{Address, Error};
use crate::image::Image;
use crate::image::windows::CoffMachine;

type Rows = Result<Vec<TableRow>, Error>;

/// How one instruction set's records are read.
pub struct PdataFormat {
    pub(super) add_ranges: fn(&Image, &Range<Address>, &mut Vec<UnwindRange>),
    pub(super) rows: fn(&Image, &Range<Address>, Address) -> Rows,
    /// Where the data of a record's handler starts, if it has one.
    handler_data: fn(&Image, Address) -> Option<Address>,
    /// The addresses that the code of a `catch` funclet may return.
    funclet_results: fn(&[u8], Address) -> Vec<Address>,
    /// How far past a call's last byte the C++ runtime looks up its state.
    state_lag: i64,
}

pub fn format(image: &Image) -> Option<&'static PdataFormat> {
    CoffMachine::of(image)?.pdata
}

fn relative(image: &Image, at: Address) -> Option<Address> {
    Some(image.base + image.unsigned_at(at, 4)?)
}

/// What a function does about exceptions.
#[derive(Default)]
pub struct Handlers {
    pub sites: Vec<CallSite>,
    /// The `catch` blocks, `__except` filters and `__finally` blocks, which the system calls.
    pub funclets: Vec<Address>,
}

/// Reads a handler's data. A stripped file does not name its handlers, so the data's shape decides.
pub fn handlers(image: &Image, range: &UnwindRange, info: Address) -> Option<Handlers> {
    let data = (format(image)?.handler_data)(image, info)?;
    let function = range.parent.unwrap_or(range.range.start);
    let is_own =
        |address| image.unwind_range_at(address).is_some_and(|at| at.parent.unwrap_or(at.range.start) == function);
    let gcc_table = || {
        let sites = lsda::call_sites(image, data, function).filter(|_| image.unsigned_at(data, 1) == Some(0xff))?;
        Some(Handlers { sites, funclets: Vec::new() })
    };
    let catches = || catch::handlers(image, relative(image, data)?, function);
    let mut handlers = scope_table(image, data).or_else(catches).or_else(gcc_table)?;
    handlers.sites.retain(|site| {
        site.range.start < range.range.end && range.range.start < site.range.end && is_own(site.landing_pad)
    });
    Some(handlers)
}

/// The `__try` ranges that `__C_specific_handler` reads, each with its `__except` block.
fn scope_table(image: &Image, table: Address) -> Option<Handlers> {
    let count = image.unsigned_at(table, 4).filter(|count| (1..4096).contains(count))?;
    let mut handlers = Handlers::default();
    for at in (0..count).map(|index| table + 4 + 16 * index) {
        let (range, landing_pad) = (relative(image, at)?..relative(image, at + 4)?, relative(image, at + 12)?);
        if range.is_empty() || !image.is_code(range.start) {
            return None;
        }
        // A filter that takes every exception is the number 1.
        handlers.funclets.extend(relative(image, at + 8).filter(|&funclet| image.is_code(funclet)));
        // A `__finally` has no target: its funclet is called, and returns to the unwinder.
        handlers.sites.extend((landing_pad != image.base).then_some(CallSite { range, landing_pad }));
    }
    Some(handlers)
}
