//! Finds a function among the members of an archive or the files of a folder.

use anyhow::{anyhow, bail};
use callframe_core::analysis::{Function, LookupError, Program};
use callframe_core::image::{Binding, ImageKind, SymbolKind};

/// Every match, with the index of its program. If there is none, the most helpful program's reason.
pub fn find(programs: &[Program], query: &str) -> anyhow::Result<Vec<(usize, Function)>> {
    let (mut found, mut errors) = (Vec::new(), Vec::new());
    for (index, program) in programs.iter().enumerate() {
        match program.find(query) {
            Ok(functions) => found.extend(functions.into_iter().map(|function| (index, function))),
            Err(error) => errors.push(error),
        }
    }
    if !found.is_empty() {
        return Ok(found);
    }
    let helpfulness = |error: &LookupError| match error {
        LookupError::Missing { near, .. } => u8::from(!near.is_empty()),
        LookupError::Ambiguous { .. } => 3,
        _ => 2,
    };
    let Some(error) = errors.into_iter().max_by_key(helpfulness) else { bail!("no function is called `{query}`") };
    if helpfulness(&error) == 0 && programs.iter().all(is_stripped) {
        bail!("{error}; the file is stripped, so give an address from `callframe list`, or install its debug file");
    }
    Err(anyhow!(error))
}

fn is_stripped(program: &Program) -> bool {
    let image = program.image();
    let mut functions = image.symbols().iter().filter(|symbol| symbol.kind != SymbolKind::Data);
    image.kind() != ImageKind::Object
        && functions.all(|symbol| symbol.binding == Binding::Exported)
        && program.functions().all().iter().any(|function| image.symbols_at(function.address).is_empty())
}
