//! Each function's frame size, in brief.

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::analysis::{Analysis, Program, Progress};
use crate::base::{Address, ByteSize};

/// One function of a listing.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ListedFunction {
    /// Demangled. With no symbol, `sub_` and the address.
    pub name: String,
    /// As the file spells it, or the same as the name if there is none.
    pub symbol: String,
    /// The other symbols at the same address.
    pub aliases: Vec<String>,
    pub address: Address,
    /// The section that the address is counted from, in a relocatable file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub section: Option<String>,
    /// The most that `CFA - sp` reaches. For a dynamic frame, its fixed part.
    pub frame_size: ByteSize,
    /// Whether sp also moves by an amount that is known only at run time.
    pub dynamic: bool,
    /// The bytes that are used below sp.
    pub red_zone: ByteSize,
    /// The most that may be, where a pointer or an index may reach further.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub red_zone_at_most: Option<ByteSize>,
    /// Whether every reachable instruction was followed, and the CFA is known at each.
    pub complete: bool,
    /// Where and why the function could not be followed. Its frame may then be larger than `frame_size`.
    #[serde(default)]
    pub gaps: Vec<ListedGap>,
}

/// A place where the analysis lost track.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListedGap {
    pub address: Address,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub section: Option<String>,
    pub reason: String,
}

/// The gaps of an analysis, at the addresses that a disassembler shows.
pub fn gaps_of(program: &Program, analysis: &Analysis) -> Vec<ListedGap> {
    let listed = analysis.gaps.iter().map(|gap| {
        let place = program.image().place(gap.address);
        ListedGap { address: place.address, section: place.section.map(String::from), reason: gap.reason.to_string() }
    });
    listed.collect()
}

impl ListedFunction {
    pub fn of(program: &Program, analysis: &Analysis) -> Self {
        Self {
            dynamic: analysis.dynamic,
            red_zone: analysis.red_zone,
            red_zone_at_most: Some(analysis.red_zone_at_most).filter(|&most| most > analysis.red_zone),
            complete: analysis.is_complete(),
            gaps: gaps_of(program, analysis),
            ..Self::ordinary(program, analysis.function.address, analysis.frame_size)
        }
    }

    fn ordinary(program: &Program, address: Address, frame_size: ByteSize) -> Self {
        let image = program.image();
        let mut symbols = image.symbols_at(address).iter().map(|symbol| image.name(symbol).to_string());
        let (name, place) = (program.name_at(address).into_owned(), image.place(address));
        Self {
            symbol: symbols.next().unwrap_or_else(|| name.clone()),
            aliases: symbols.collect(),
            name,
            address: place.address,
            section: place.section.map(String::from),
            frame_size,
            complete: true,
            ..Self::default()
        }
    }
}

/// Every function, largest frame first, and in address order among equals.
pub fn list(program: &Program, progress: &dyn Progress) -> Vec<ListedFunction> {
    // Only a size is kept of most functions until they are in order, since that is far less to move.
    let survey = program.survey_with(progress, Some(&|outline| (outline.frame_size, None)), |analysis| {
        (analysis.frame_size, Some(Box::new(ListedFunction::of(program, analysis))))
    });
    let mut sizes: Vec<_> = survey.into_iter().map(|entry| (entry.function.address, entry.result)).collect();
    sizes.par_sort_by_key(|&(_, (size, _))| std::cmp::Reverse(size));
    let listed = sizes.into_par_iter().with_max_len(1024).map(|(address, (size, analysed))| {
        analysed.map_or_else(|| ListedFunction::ordinary(program, address, size), |listed| *listed)
    });
    listed.collect()
}
