//! What a PDB says about one object file: its lines, its procedures and the calls inlined into them.

use std::ops::Range;
use std::sync::Arc;

use pdb2::{
    FallibleIterator, FileIndex, LineInfo, ModuleInfo, PdbInternalSectionOffset, Result, SymbolData, SymbolIndex,
};
use rustc_hash::FxHashMap;

use super::Pdb;
use crate::base::Address;
use crate::debuginfo::model::SourceLine;
use crate::debuginfo::outline::{InlinedCall, RangeMap, SourceOutline};

pub struct PdbModule {
    pub info: ModuleInfo<'static>,
    /// The innermost line at each address.
    pub lines: RangeMap<SourceLine>,
    pub procedures: RangeMap<Procedure>,
}

pub struct Procedure {
    pub symbol: SymbolIndex,
    pub first_line: Option<SourceLine>,
    /// Its inlined calls are in the order of their symbols.
    pub outline: Arc<SourceOutline>,
}

type Lines = Vec<(Range<Address>, SourceLine)>;

impl PdbModule {
    pub fn read(pdb: &Pdb, info: ModuleInfo<'static>) -> Result<Self> {
        let program = info.line_program()?;
        let inlinees: FxHashMap<_, _> = info.inlinees()?.map(|it| Ok((it.index(), it))).collect()?;
        let mut files = FxHashMap::<FileIndex, Option<Arc<str>>>::default();
        let mut resolve = |rows: Vec<LineInfo>, end: Address| -> Lines {
            let mut resolve_one = |row: &LineInfo| {
                let name = || {
                    Some(
                        pdb.strings
                            .as_ref()?
                            .get(program.get_file_info(row.file_index).ok()?.name)
                            .ok()?
                            .to_string()
                            .into(),
                    )
                };
                let file = files.entry(row.file_index).or_insert_with(name).clone()?;
                let start = pdb.address(row.offset)?;
                let code = start..row.length.map_or(end, |length| start + length.into());
                Some((code, SourceLine { file, line: row.line_start }))
            };
            rows.iter().filter_map(&mut resolve_one).collect()
        };

        let (mut lines, mut procedures) = (Lines::new(), Vec::new());
        let mut symbols = info.symbols()?;
        while let Some(symbol) = symbols.next()? {
            let Ok(SymbolData::Procedure(procedure)) = symbol.parse() else { continue };
            let Some(code) = pdb.range(procedure.offset, procedure.len) else { continue };
            let own = resolve(program.lines_for_symbol(procedure.offset).collect()?, code.end);
            let first_line = own.first().map(|(_, line)| line.clone());
            lines.extend(own.iter().cloned());

            // The lines of the procedure and of each open inlined call.
            let (mut callers, mut inlined) = (vec![own], Vec::new());
            while let Some(inner) = symbols.next()?.filter(|inner| inner.index() < procedure.end) {
                match inner.parse() {
                    Ok(SymbolData::InlineSite(site)) => {
                        let rows = inlinees.get(&site.inlinee).map(|it| it.lines(procedure.offset, &site).collect());
                        let site_lines = resolve(rows.transpose()?.unwrap_or_default(), code.end);
                        let code: Vec<_> = site_lines.iter().map(|(code, _)| code.clone()).collect();
                        let called_from = code.first().and_then(|code| line_in(callers.last()?, code.start));
                        inlined.push(InlinedCall { name: pdb.inlinee_name(site.inlinee), code, called_from });
                        lines.extend(site_lines.iter().cloned());
                        callers.push(site_lines);
                    }
                    Ok(SymbolData::InlineSiteEnd) => drop(callers.pop()),
                    _ => {}
                }
            }
            let outline = Arc::new(SourceOutline { name: Some(procedure.name.to_string().into()), inlined });
            procedures.push((code, Procedure { symbol: symbol.index(), first_line, outline }));
        }
        Ok(Self { lines: lines.into_iter().collect(), procedures: procedures.into_iter().collect(), info })
    }
}

fn line_in(lines: &Lines, address: Address) -> Option<SourceLine> {
    lines.iter().rev().find(|(code, _)| code.contains(&address)).map(|(_, line)| line.clone())
}

impl Pdb {
    pub(super) fn address(&self, offset: PdbInternalSectionOffset) -> Option<Address> {
        Some(self.base + offset.to_rva(&self.addresses)?.0.into())
    }

    pub(super) fn range(&self, offset: PdbInternalSectionOffset, length: u32) -> Option<Range<Address>> {
        self.address(offset).map(|start| start..start + length.into())
    }
}
