//! The prototypes that `--header` gives.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::path::PathBuf;

use anyhow::Context;
use callframe_core::abi::Convention;
use callframe_core::abi::parse::Declarations;
use callframe_core::abi::placement::{self, CallOptions};
use callframe_core::abi::types::{ConventionAttributes, Prototype};
use callframe_core::base::Target;
use callframe_core::check::{Prototypes, Unit};
use callframe_core::image::Binding;

use crate::input::declarations;
use crate::output;

/// The prototypes of each unit's functions. A convention that one states is declared for its function, unless one already is.
///
/// Gives `None` after reporting a mistake in a header.
pub fn apply(paths: &[PathBuf], units: &mut [Unit]) -> anyhow::Result<Option<Vec<Prototypes>>> {
    let mut all = vec![Prototypes::default(); units.len()];
    for path in paths {
        let origin = path.display().to_string();
        let text = declarations::read(&origin, File::open(path).with_context(|| origin.clone())?)?;
        let (mut parsed, mut has_matched) = (HashMap::<Target, HashMap<String, Prototype>>::new(), false);
        for (unit, prototypes) in units.iter_mut().zip(&mut all) {
            let (image, target) = (unit.image, unit.image.target());
            let by_name = match parsed.entry(target) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(free) => match Declarations::parse(&text, target) {
                    Ok(declared) => free.insert(
                        declared
                            .functions
                            .into_iter()
                            .map(|it| (it.symbol.clone().unwrap_or(it.name.clone()), it))
                            .collect(),
                    ),
                    Err(error) => return declarations::report(&error, &origin, &text, "").map(|()| None),
                },
            };
            let defined = image.symbols().iter().filter(|it| it.binding != Binding::Local && image.is_code(it.address));
            let defined = defined.map(|it| (it.address, image.name(it), true));
            for (address, symbol, is_defined) in
                defined.chain(image.imports().map(|(address, it)| (address, &*it.name, false)))
            {
                let Some(prototype) = by_name.get(symbol).or_else(|| by_name.get(image.plain_name(symbol))) else {
                    continue;
                };
                if let Some(stated) = stated_convention(prototype, target) {
                    unit.options.declarations.entry(address).or_default().convention.get_or_insert(stated);
                }
                has_matched |= is_defined;
                prototypes.extend(is_defined.then(|| (address, prototype.clone())));
            }
        }
        if !has_matched && !units.is_empty() {
            output::note(format_args!("{origin}: it declares no function that these files define"));
        }
    }
    Ok(Some(all))
}

fn stated_convention(prototype: &Prototype, target: Target) -> Option<&'static Convention> {
    (prototype.signature.convention != ConventionAttributes::default()).then_some(())?;
    Convention::named(placement::place(prototype, target, CallOptions::default()).ok()?.convention, target)
}
