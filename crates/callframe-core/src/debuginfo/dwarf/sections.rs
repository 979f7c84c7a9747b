//! The bytes of one file's DWARF sections.

use gimli::{EndianSlice, LittleEndian, SectionId};

use crate::base::Error;
use crate::image::{Image, SharedBytes};

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

/// All that is read besides `.debug_info`. Macros and name indexes are not.
const OTHERS: [SectionId; 14] = [
    SectionId::DebugAbbrev,
    SectionId::DebugAddr,
    SectionId::DebugAranges,
    SectionId::DebugCuIndex,
    SectionId::DebugLine,
    SectionId::DebugLineStr,
    SectionId::DebugLoc,
    SectionId::DebugLocLists,
    SectionId::DebugRanges,
    SectionId::DebugRngLists,
    SectionId::DebugStr,
    SectionId::DebugStrOffsets,
    SectionId::DebugTuIndex,
    SectionId::DebugTypes,
];

#[derive(Default)]
pub struct Sections(Vec<(SectionId, SharedBytes)>);

impl Sections {
    pub fn of(image: &Image) -> Result<Self, Error> {
        Self::read(image, |id| Some(id.name()))
    }

    /// The sections of a `.dwo` or `.dwp` file.
    pub fn of_split(image: &Image) -> Result<Self, Error> {
        Self::read(image, SectionId::dwo_name)
    }

    fn read(image: &Image, name: fn(SectionId) -> Option<&'static str>) -> Result<Self, Error> {
        let read = |ids: &[SectionId]| {
            let one = |&id| Some(image.debug_section(name(id)?).transpose()?.map(|bytes| (id, bytes)));
            ids.iter().filter_map(one).collect::<Result<Vec<_>, Error>>()
        };
        // Inflating `.debug_info` takes about as long as all the others. This is a plain thread because pool workers
        // may be waiting for the result.
        let (info, others) = std::thread::scope(|scope| {
            let others = scope.spawn(|| read(&OTHERS));
            (read(&[SectionId::DebugInfo]), others.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        Ok(Self([info?, others?].concat()))
    }

    pub fn get(&self, wanted: SectionId) -> Slice<'_> {
        let bytes = self.0.iter().find(|(id, _)| *id == wanted).map_or(&[][..], |(_, bytes)| bytes);
        Slice::new(bytes, LittleEndian)
    }

    pub fn dwarf(&self) -> gimli::Dwarf<Slice<'_>> {
        let Ok(dwarf) = gimli::Dwarf::load(|id| Ok::<_, std::convert::Infallible>(self.get(id)));
        dwarf
    }
}
