//! Splits C text into tokens, and reads the few directives that need no preprocessor.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::{PREPROCESS, ParseError, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenClass {
    Word,
    Number,
    Character,
    Text,
    Punctuation,
    End,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub class: TokenClass,
    pub text: &'a str,
    pub start: usize,
    /// The `#pragma pack` limit in force.
    pub pack: Option<u8>,
}

impl Token<'_> {
    pub fn span(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }

    pub fn error(&self, message: impl Into<String>) -> ParseError {
        ParseError { message: message.into(), span: self.span(), help: None }
    }
}

const OPERATORS: [&str; 11] = ["...", "<<", ">>", "<=", ">=", "==", "!=", "&&", "||", "::", "->"];

/// The tokens of `source`, the last of which is [`TokenClass::End`].
pub fn tokenize(source: &str) -> Result<Vec<Token<'_>>> {
    let mut scanner = Scanner { source, at: 0 };
    let mut directives = Directives::default();
    let mut tokens = Vec::new();
    loop {
        let token = scanner.next(false)?;
        if token.class == TokenClass::End {
            let start = tokens.last().map_or(0, |last: &Token| last.span().end);
            tokens.push(Token { start, ..token });
            return Ok(tokens);
        } else if token.text == "#" {
            directives.read(token, &scanner.rest_of_line()?, scanner)?;
        } else if directives.skipping() {
        } else if matches!(token.text, "_Pragma" | "__pragma") {
            directives.pragma(&scanner.pragma_operand(token)?)?;
        } else if directives.macros.contains(token.text) {
            return Err(token
                .error(format!("`{}` is a macro, and macros are not expanded", token.text))
                .help(PREPROCESS));
        } else {
            tokens.push(Token { pack: directives.pack, ..token });
        }
    }
}

#[derive(Clone, Copy)]
struct Scanner<'a> {
    source: &'a str,
    at: usize,
}

impl<'a> Scanner<'a> {
    fn take(&mut self, class: TokenClass, length: usize) -> Token<'a> {
        self.at += length;
        Token { class, text: &self.source[self.at - length..self.at], start: self.at - length, pack: None }
    }

    /// The next token. With `within_line`, the line's end counts as the end.
    fn next(&mut self, within_line: bool) -> Result<Token<'a>> {
        let in_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        loop {
            let rest = &self.source[self.at..];
            let run = |keep: &dyn Fn(char) -> bool| rest.find(|c| !keep(c)).unwrap_or(rest.len());
            let Some(first) = rest.chars().next().filter(|&c| !(within_line && matches!(c, '\n' | '\r'))) else {
                return Ok(self.take(TokenClass::End, 0));
            };
            self.at += match first {
                '/' if rest.starts_with("//") => run(&|c| c != '\n' && c != '\r'),
                '/' if rest.starts_with("/*") => match rest[2..].find("*/") {
                    Some(length) => length + 4,
                    None => return Err(self.take(TokenClass::Punctuation, 2).error("this comment has no end")),
                },
                '\\' if rest.starts_with("\\\r\n") => 3,
                '\\' if rest.starts_with("\\\n") => 2,
                c if c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}') => c.len_utf8(),
                '0'..='9' => return Ok(self.take(TokenClass::Number, run(&|c| in_word(c) || c == '.' || c == '\''))),
                c if in_word(c) => return Ok(self.take(TokenClass::Word, run(&in_word))),
                '"' | '\'' => {
                    let mut escaped = false;
                    let end = rest[1..].find(|c| {
                        let ends = !escaped && (c == first || c == '\n');
                        escaped = !escaped && c == '\\';
                        ends
                    });
                    return Ok(match end.filter(|&end| rest[1 + end..].starts_with(first)) {
                        Some(end) => {
                            self.take(if first == '"' { TokenClass::Text } else { TokenClass::Character }, end + 2)
                        }
                        None => self.take(TokenClass::Punctuation, 1),
                    });
                }
                _ => {
                    let operator = OPERATORS.iter().find(|operator| rest.starts_with(**operator));
                    return Ok(self.take(TokenClass::Punctuation, operator.map_or(first.len_utf8(), |text| text.len())));
                }
            };
        }
    }

    fn rest_of_line(&mut self) -> Result<Vec<Token<'a>>> {
        std::iter::from_fn(|| {
            Some(self.next(true)).filter(|token| !matches!(token, Ok(Token { class: TokenClass::End, .. })))
        })
        .collect()
    }

    /// The words in `_Pragma("...")` or `__pragma(...)`.
    fn pragma_operand(&mut self, keyword: Token) -> Result<Vec<Token<'a>>> {
        let (mut tokens, mut depth) = (Vec::new(), 0);
        loop {
            let token = self.next(false)?;
            depth += i32::from(token.text == "(") - i32::from(token.text == ")");
            tokens.push(token);
            if depth <= 0 || token.class == TokenClass::End {
                break;
            }
        }
        match tokens[..] {
            [_, text @ Token { class: TokenClass::Text, .. }, _] => {
                Self { source: &self.source[..text.span().end - 1], at: text.start + 1 }.rest_of_line()
            }
            [_, ref words @ .., Token { text: ")", .. }] => Ok(words.to_vec()),
            _ => Err(keyword.error("expected a pragma in parentheses")),
        }
    }
}

#[derive(Default)]
struct Directives<'a> {
    macros: FxHashSet<&'a str>,
    pack: Option<u8>,
    pushed_packs: Vec<(Option<&'a str>, Option<u8>)>,
    /// How many conditionals are open, and the depth of the one whose branch is being left out.
    depth: usize,
    skipped_from: Option<usize>,
}

impl<'a> Directives<'a> {
    fn skipping(&self) -> bool {
        self.skipped_from.is_some()
    }

    fn read(&mut self, hash: Token, line: &[Token<'a>], mut after: Scanner) -> Result<()> {
        let words: Vec<&str> = line.iter().map(|token| token.text).filter(|text| !matches!(*text, "(" | ")")).collect();
        let undecidable = || {
            let span = hash.start..line.last().map_or(hash.span(), Token::span).end;
            Err(ParseError { span, ..hash.error("this condition needs a preprocessor") }.help(PREPROCESS))
        };
        match words[..] {
            ["if" | "ifdef" | "ifndef", ..] => {
                self.depth += 1;
                let mut guards = |name| {
                    ["#", "define", name].iter().all(|word| after.next(false).is_ok_and(|next| next.text == *word))
                };
                match words[..] {
                    _ if self.skipping() => {}
                    ["if", "0"] | ["ifdef" | "if", "__cplusplus"] | ["if", "defined", "__cplusplus"] => {
                        self.skipped_from = Some(self.depth);
                    }
                    ["if", "1"] | ["ifndef", "__cplusplus"] => {}
                    ["ifndef", name] | ["if", "!", "defined", name] if guards(name) => {}
                    _ => return undecidable(),
                }
            }
            ["else" | "elif" | "endif", ..] => {
                let was_skipping = self.skipped_from.take_if(|from| *from == self.depth).is_some();
                match words[0] {
                    "endif" => self.depth = self.depth.saturating_sub(1),
                    "elif" if was_skipping => return undecidable(),
                    _ if self.depth == 0 => return undecidable(),
                    _ if !was_skipping => _ = self.skipped_from.get_or_insert(self.depth),
                    _ => {}
                }
            }
            _ if self.skipping() => {}
            ["define", name, ..] => _ = self.macros.insert(name),
            ["undef", name] => _ = self.macros.remove(name),
            ["pragma", ..] => self.pragma(&line[1..])?,
            // Microsoft's headers set the packing through these files.
            ["include", "<", "poppack", ..] => self.pack = self.pushed_packs.pop().and_then(|(_, pack)| pack),
            ["include", "<", file, ..] if file.starts_with("pshpack") => {
                self.pushed_packs.push((None, self.pack));
                self.pack = file["pshpack".len()..].parse().ok().filter(|limit: &u8| limit.is_power_of_two());
            }
            _ => {}
        }
        Ok(())
    }

    fn pragma(&mut self, words: &[Token<'a>]) -> Result<()> {
        let [Token { text: "pack", .. }, operands @ ..] = words else { return Ok(()) };
        let operands: Vec<_> = operands.iter().filter(|token| token.class != TokenClass::Punctuation).collect();
        let label = operands.get(1).filter(|token| token.class == TokenClass::Word);
        if let Some(word) = label.filter(|word| operands.len() == 2 && self.macros.contains(word.text)) {
            return Err(word
                .error(format!("`{}` is a macro, and macros are not expanded", word.text))
                .help(PREPROCESS));
        }
        let label = label.map(|token| token.text);
        match operands.first() {
            None => self.pack = None,
            Some(Token { text: "push", .. }) => self.pushed_packs.push((label, self.pack)),
            Some(Token { text: "pop", .. }) => {
                if let Some(at) = self.pushed_packs.iter().rposition(|(name, _)| label.is_none() || *name == label) {
                    self.pack = self.pushed_packs[at].1;
                    self.pushed_packs.truncate(at);
                }
            }
            Some(Token { text: "show", .. } | Token { class: TokenClass::Number, .. }) => {}
            Some(other) => return Err(other.error("expected a number, `push` or `pop`").help(PREPROCESS)),
        }
        if let Some(number) = operands.last().filter(|token| token.class == TokenClass::Number) {
            self.pack = match number.text.parse() {
                Ok(0) => None,
                Ok(limit @ (1 | 2 | 4 | 8 | 16)) => Some(limit),
                _ => return Err(number.error("`#pragma pack` takes 1, 2, 4, 8 or 16")),
            };
        }
        Ok(())
    }
}
