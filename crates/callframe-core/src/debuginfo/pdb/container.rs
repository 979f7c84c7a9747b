//! Writes the smallest PDB that holds one module, so that the reader of PDBs serves for an object's CodeView too.
//!
//! The layouts are those of LLVM's "The PDB File Format". Fields that the reader ignores are zero.

const PAGE: usize = 1 << 13;
const MAGIC: &[u8] = b"Microsoft C/C++ MSF 7.00\r\n\x1aDS\0\0\0";
const NO_STREAM: u32 = 0xffff;
/// The streams that have no fixed number.
const MODULE: u32 = 5;
const NAMES: u32 = 6;
const SECTIONS: u32 = 7;
pub const FIRST_TYPE: u32 = 0x1000;

/// What a PDB needs of an object. Its addresses count from the start of a single section.
#[derive(Default)]
pub struct PdbContents<'a> {
    /// The signature, and then the records.
    pub symbols: Vec<u8>,
    /// The subsections of lines, files and inlined calls.
    pub lines: Vec<u8>,
    pub file_names: &'a [u8],
    /// The records of types and of IDs, which an object numbers together.
    pub types: Vec<&'a [u8]>,
}

fn words(values: &[u32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

impl PdbContents<'_> {
    pub fn to_pdb(&self) -> Vec<u8> {
        let types = self.types.concat();
        let count = self.types.len() as u32;
        let types =
            [words(&[20040203, 56, FIRST_TYPE, FIRST_TYPE + count, types.len() as u32]), vec![0; 36], types].concat();
        // After the version, stamp, age and GUID comes a hash table of named streams, with one entry.
        let information =
            [words(&[20000404, 0, 1, 0, 0, 0, 0, 7]), b"/names\0".into(), words(&[1, 1, 1, 1, 0, 0, NAMES])];
        // An empty hash table follows the names.
        let names = [&words(&[0xeffe_effe, 1, self.file_names.len() as u32]), self.file_names, &[0; 12]].concat();
        let module = [&self.symbols[..], &self.lines].concat();
        paged(&[&[], &information.concat(), &types, &self.directory(), &types, &module, &names, &[0; 40]])
    }

    /// The DBI stream.
    fn directory(&self) -> Vec<u8> {
        let whole_section = words(&[1, 0, i32::MAX as u32, 0, 0, 0, 0]);
        let sizes = [MODULE << 16, self.symbols.len() as u32, 0, self.lines.len() as u32, 0, 0, 0, 0, 0];
        let module = [words(&[0]), whole_section.clone(), words(&sizes)].concat();
        let contributions = [words(&[0xeffe_0000 + 19970605]), whole_section].concat();
        // Of the optional streams, the sixth holds the section headers.
        let optional = words(&[u32::MAX, u32::MAX, SECTIONS << 16 | NO_STREAM]);
        let [module_size, contributions_size, optional_size] =
            [&module, &contributions, &optional].map(|it| it.len() as u32);
        let header = words(&[u32::MAX, 19990903, 1, NO_STREAM, NO_STREAM, NO_STREAM]);
        let sizes = words(&[module_size, contributions_size, 0, 0, 0, 0, optional_size, 0, 0, 0]);
        [header, sizes, module, contributions, optional].concat()
    }
}

/// Lays streams out in pages, with the directory of their pages last.
fn paged(streams: &[&[u8]]) -> Vec<u8> {
    let mut file = vec![0; PAGE];
    let mut append = |bytes: &[u8]| {
        let first = file.len() / PAGE;
        file.extend(bytes);
        file.resize(file.len().next_multiple_of(PAGE), 0);
        first as u32..(file.len() / PAGE) as u32
    };
    let mut directory = vec![streams.len() as u32];
    directory.extend(streams.iter().map(|stream| stream.len() as u32));
    directory.extend(streams.iter().flat_map(|stream| append(stream)));
    let directory_pages: Vec<u32> = append(&words(&directory)).collect();
    let map = append(&words(&directory_pages));
    let header = [MAGIC, &words(&[PAGE as u32, 0, map.end, 4 * directory.len() as u32, 0, map.start])].concat();
    file[..header.len()].copy_from_slice(&header);
    file
}
