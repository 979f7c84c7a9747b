//! Split DWARF: the linked file keeps a skeleton of each unit, and a `.dwo` or `.dwp` file holds the rest.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use gimli::{DwarfPackage, Result, SectionId};

use super::entry::DwarfUnit;
use super::sections::{Sections, Slice};
use crate::debuginfo::search::{open_matching, with_suffix};
use crate::image::Image;

/// The package that stands beside a program.
pub fn find_package(program: &Path) -> Option<Arc<Sections>> {
    sections_at(&with_suffix(program, ".dwp"))
}

/// The `.dwo` file that a skeleton names: where the build left it, or beside the program. Else its name.
pub fn find_object(skeleton: &DwarfUnit, program: &Path) -> std::result::Result<Arc<Sections>, String> {
    let name = skeleton.unit.dwo_name().ok().flatten().and_then(|name| skeleton.string(name)).unwrap_or_default();
    let build_folder =
        PathBuf::from(skeleton.unit.comp_dir.map(|it| it.to_string_lossy().into_owned()).unwrap_or_default());
    let bare_name = Path::new(&name).file_name().unwrap_or_default();
    let beside = program.parent().unwrap_or(Path::new(""));
    let candidates = [build_folder.join(&name), beside.join(&name), beside.join(bare_name)];
    candidates.iter().filter_map(|path| sections_at(path)).find(|sections| holds(sections, skeleton)).ok_or(name)
}

fn sections_at(path: &Path) -> Option<Arc<Sections>> {
    let image: Image = open_matching(path, |_| true)?;
    Sections::of_split(&image).ok().map(Arc::new)
}

pub fn holds(sections: &Sections, skeleton: &DwarfUnit) -> bool {
    matches!(open(sections, skeleton), Ok(Some(_)))
}

/// The unit that completes a skeleton, and the sections that it refers to.
#[allow(clippy::type_complexity)]
pub fn open<'a, 'b: 'a>(
    sections: &'a Sections,
    skeleton: &DwarfUnit<'_, 'b>,
) -> Result<Option<(gimli::Dwarf<Slice<'a>>, gimli::Unit<Slice<'a>>)>> {
    let Some(id) = skeleton.unit.dwo_id else { return Ok(None) };
    let dwarf = if sections.get(SectionId::DebugCuIndex).is_empty() {
        let mut dwarf = sections.dwarf();
        dwarf.make_dwo(&skeleton.file.dwarf);
        dwarf
    } else {
        let package = DwarfPackage::load(|id| Ok::<_, gimli::Error>(sections.get(id)), Slice::default())?;
        let Some(dwarf) = package.find_cu(id, &skeleton.file.dwarf)? else { return Ok(None) };
        dwarf
    };
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let mut unit = dwarf.unit(header)?;
        if unit.dwo_id == Some(id) {
            unit.copy_relocated_attributes(&skeleton.unit);
            // Its file numbers are those of the skeleton's line table.
            unit.line_program = None;
            return Ok(Some((dwarf, unit)));
        }
    }
    Ok(None)
}
