//! How large a name in Microsoft's mangling grows once its back-references are expanded.
//!
//! The demangler copies what each reference stands for, with no limit, so a short name can ask for any amount of
//! memory. This walks the grammar as the demangler does, and only counts.

const LARGEST: usize = 64 << 10;
const DEEPEST: u8 = 48;
const QUALIFIERS: &[u8] = b"ABCDQRST";
const STORAGE_CLASSES: &[u8] = b"ABCDEFGHQRST";

/// Whether the name is well-formed enough to measure, and neither too large nor too deep.
pub fn is_modest(symbol: &str) -> bool {
    Expansion { rest: symbol.as_bytes(), size: symbol.len(), depth: 0, memory: BackReferences::default() }
        .symbol()
        .is_some()
}

/// What a digit can refer to. Each template has its own.
#[derive(Default)]
struct BackReferences<'a> {
    /// The text and expanded size of each.
    names: Vec<(&'a [u8], usize)>,
    largest_type: usize,
}

struct Expansion<'a> {
    rest: &'a [u8],
    /// The symbol's length, and all that references have added so far.
    size: usize,
    depth: u8,
    memory: BackReferences<'a>,
}

impl<'a> Expansion<'a> {
    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn eat_any(&mut self, texts: &[&str]) -> bool {
        texts.iter().any(|text| self.eat(text))
    }

    fn one_of(&mut self, letters: &[u8]) -> Option<u8> {
        self.rest.first().filter(|first| letters.contains(first))?;
        self.letter()
    }

    fn letter(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    fn digit(&mut self) -> Option<usize> {
        self.one_of(b"0123456789").map(|digit| usize::from(digit - b'0'))
    }

    fn word(&mut self) -> Option<&'a [u8]> {
        let word = self.rest.split_off(..self.rest.iter().position(|&byte| byte == b'@')?);
        self.letter().and(word)
    }

    fn number(&mut self) -> Option<usize> {
        self.eat("?");
        let fold = |word: &[u8]| word.iter().fold(0, |number, byte| number << 4 | usize::from(byte.wrapping_sub(b'A')));
        self.digit().map(|digit| digit + 1).or_else(|| self.word().filter(|word| word.len() <= 16).map(fold))
    }

    fn grow(&mut self, by: usize) -> Option<()> {
        self.size += by;
        (self.size <= LARGEST).then_some(())
    }

    /// Walks one part, and gives its text and expanded size.
    fn measured(&mut self, walk: impl FnOnce(&mut Self) -> Option<()>) -> Option<(&'a [u8], usize)> {
        let (start, size) = (self.rest, self.size);
        self.depth = Some(self.depth + 1).filter(|&depth| depth <= DEEPEST)?;
        walk(self)?;
        self.depth -= 1;
        let text = &start[..start.len() - self.rest.len()];
        Some((text, text.len() + self.size - size))
    }

    fn symbol(&mut self) -> Option<()> {
        self.eat("?").then_some(())?;
        if self.eat("?@") {
            return self.word().map(drop);
        } else if self.eat("$TSS") {
            self.word().filter(|count| count.len() < 10)?;
            self.scope()?;
            return self.eat("4HA").then_some(());
        } else if self.eat("$") {
            return self.template();
        }
        let is_guard = self.rest.starts_with(b"?_B") || self.rest.starts_with(b"?__J");
        self.name(false)?;
        if is_guard {
            self.eat_any(&["4IA", "5"]);
            return if self.rest.is_empty() {
                Some(())
            } else {
                self.number().filter(|_| self.rest.is_empty()).map(drop)
            };
        }
        match self.letter() {
            None | Some(b'8' | b'9') => {}
            Some(b'0'..=b'4') => {
                self.ty()?;
                self.one_of(STORAGE_CLASSES);
            }
            Some(b'6' | b'7') => {
                self.one_of(QUALIFIERS);
                self.scope()?;
            }
            // A string literal, whose name says nothing more when demangled.
            Some(b'_') => return None,
            Some(b'$') => drop((self.letter()?, self.number()?, self.letter()?, self.letter()?)),
            Some(class) => {
                if b"GHOPWX".contains(&class) {
                    self.number()?;
                }
                self.function(!b"CDKLSTY".contains(&class))?;
            }
        }
        Some(())
    }

    fn name(&mut self, remembers_template: bool) -> Option<()> {
        if self.rest.starts_with(b"?$") && !remembers_template {
            self.eat("?$");
            self.template()?;
        } else {
            self.first_part()?;
        }
        self.scope()
    }

    fn first_part(&mut self) -> Option<()> {
        if self.eat("?_R0?") {
            self.one_of(STORAGE_CLASSES);
            self.ty()
        } else if self.eat("?_R1") {
            (0..4).try_for_each(|_| self.number().map(drop))
        } else if !self.rest.starts_with(b"?$") && self.eat_any(&["?_R", "?__", "?_", "?"]) {
            self.letter().map(drop)
        } else {
            self.part()
        }
    }

    fn scope(&mut self) -> Option<()> {
        while !self.eat("@") {
            self.part()?;
        }
        Some(())
    }

    fn part(&mut self) -> Option<()> {
        let name = if let Some(index) = self.digit() {
            return self.grow(self.size_of_name(index)?);
        } else if self.eat("?$") {
            self.measured(Self::template)?
        } else if self.rest.starts_with(b"??") {
            self.eat("?");
            return self.measured(Self::symbol).map(drop);
        } else if self.eat("?A@") {
            return Some(());
        } else if self.rest.starts_with(b"?A") || !self.rest.starts_with(b"?") {
            self.word().map(|word| (word, word.len()))?
        } else if self.rest.starts_with(b"?Q") {
            self.word().zip(self.letter()).map(|(word, _)| (word, word.len()))?
        } else {
            self.eat("?");
            return self.number().map(drop);
        };
        if self.memory.names.iter().all(|known| known.0 != name.0) {
            self.memory.names.push(name);
        }
        Some(())
    }

    /// The demangler remembers once a template that is spelt in two ways, so past two templates any name may be meant.
    fn size_of_name(&self, index: usize) -> Option<usize> {
        let names = &self.memory.names;
        let is_exact = names.get(..=index)?.iter().filter(|name| name.0.contains(&b'@')).count() < 2;
        if is_exact { Some(names[index].1) } else { names[index..].iter().map(|name| name.1).max() }
    }

    fn template(&mut self) -> Option<()> {
        let outer = std::mem::take(&mut self.memory);
        self.measured(Self::first_part)?;
        self.parameters()?;
        self.memory = outer;
        Some(())
    }

    fn parameters(&mut self) -> Option<()> {
        while !(self.rest.is_empty() || self.eat_any(&["@", "Z"])) {
            let (_, size) = self.measured(Self::ty)?;
            self.memory.largest_type = self.memory.largest_type.max(size);
        }
        Some(())
    }

    fn function(&mut self, has_this: bool) -> Option<()> {
        if has_this {
            for letters in [&b"E"[..], b"I", b"F", b"GH", QUALIFIERS] {
                self.one_of(letters);
            }
        }
        self.letter()?;
        if self.eat("?") {
            self.one_of(STORAGE_CLASSES);
        }
        if !self.eat("@") {
            self.measured(Self::ty)?;
        }
        if !self.eat("X") {
            self.parameters()?;
        }
        self.eat("Z").then_some(())
    }

    fn ty(&mut self) -> Option<()> {
        if self.eat_any(&["W4", "T", "U", "V"]) {
            self.name(true)
        } else if self.eat_any(&["A6", "P6", "$$A6"]) {
            self.function(false)
        } else if self.eat("$$A8@@") {
            self.function(true)
        } else if self.eat("P8") {
            self.name(false)?;
            self.eat("E");
            self.one_of(QUALIFIERS);
            self.function(false)
        } else if self.eat_any(&["$1?", "$H?", "$I?", "$J?"]) {
            self.name(false)?;
            self.eat("E");
            if b"GHOPWX".contains(&self.letter()?) {
                self.number()?;
            }
            self.function(false)
        } else if self.eat_any(&["$0", "$D", "?"]) {
            self.number().map(drop)
        } else if self.eat_any(&["$$BY", "Y"]) {
            let dimensions = self.number().filter(|&count| count <= DEEPEST.into())?;
            (0..dimensions).try_for_each(|_| self.number().map(drop))?;
            if self.eat("$$C") {
                self.letter()?;
            }
            self.measured(Self::ty).map(drop)
        } else if self.eat_any(&["$$Q", "A", "B", "P", "Q", "R", "S"]) {
            self.eat("E");
            self.one_of(STORAGE_CLASSES);
            self.measured(Self::ty).map(drop)
        } else if self.eat("$$Y") {
            self.name(false)
        } else if self.eat("$$C") {
            self.one_of(QUALIFIERS);
            // The demangler looks for none of these after a qualifier.
            let is_compound = [b"W4", b"A6", b"P6", b"P8"].iter().any(|prefix| self.rest.starts_with(*prefix));
            self.measured(Self::ty).filter(|_| !is_compound).map(drop)
        } else if self.digit().is_some() {
            self.grow(self.memory.largest_type)
        } else if self.eat_any(&["$S", "$$V", "$$Z", "$$$V", "$$T"]) {
            Some(())
        } else {
            self.eat("_");
            self.letter().filter(u8::is_ascii_uppercase).map(drop)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::microsoft::demangle;

    /// A function of a pair of pairs of pairs, each of which names its half once and refers back to it.
    fn pairs(depth: usize) -> String {
        let half = (0..depth).fold(String::from("Uleaf@@"), |half, _| format!("U?$pair@{half}U1@@@"));
        format!("?f@@YAX{half}@Z")
    }

    #[test]
    fn a_name_that_doubles_at_each_level_is_left_as_it_is() {
        assert_eq!(demangle(&pairs(2)).unwrap(), "f(pair<pair<leaf, leaf>, pair<leaf, leaf> >)");
        assert_eq!(demangle(&pairs(8)).unwrap().matches("leaf").count(), 256);
        assert_eq!(demangle(&pairs(14)), None);
        assert_eq!(demangle(&pairs(60)), None);
    }

    #[test]
    fn so_is_one_whose_types_multiply_or_nest_without_end() {
        let callbacks: String = (0..9).map(|earlier| format!("P6AX{}@Z", earlier.to_string().repeat(30))).collect();
        assert_eq!(demangle(&format!("?f@@YAXPAH{callbacks}@Z")), None);
        assert_eq!(demangle(&format!("?f@@YAX{}H@Z", "PA".repeat(2000))), None);
    }
}
