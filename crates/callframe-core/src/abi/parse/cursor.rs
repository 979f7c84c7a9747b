//! A position in the tokens.

use super::lexer::{Token, TokenClass};
use super::{PREPROCESS, ParseError, Result};

pub struct TokenCursor<'a> {
    tokens: Vec<Token<'a>>,
    at: usize,
}

impl<'a> TokenCursor<'a> {
    /// `tokens` ends with [`TokenClass::End`], whose text is empty, and which repeats for ever.
    pub fn new(tokens: Vec<Token<'a>>) -> Self {
        Self { tokens, at: 0 }
    }

    pub fn peek(&self) -> Token<'a> {
        self.ahead(0)
    }

    pub fn ahead(&self, count: usize) -> Token<'a> {
        self.tokens[(self.at + count).min(self.tokens.len() - 1)]
    }

    pub fn skip(&mut self, count: usize) {
        self.at = (self.at + count).min(self.tokens.len() - 1);
    }

    pub fn take(&mut self) -> Token<'a> {
        let token = self.peek();
        self.skip(1);
        token
    }

    pub fn position(&self) -> usize {
        self.at
    }

    pub fn rewind(&mut self, position: usize) {
        self.at = position;
    }

    pub fn eat(&mut self, text: &str) -> bool {
        let found = self.peek().text == text;
        self.skip(found.into());
        found
    }

    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.eat(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    /// The error for finding the next token instead of `wanted`. A macro is the usual cause, so it points at a likely one.
    pub fn expected(&self, wanted: &str) -> ParseError {
        let found = self.peek();
        let previous = self.at.checked_sub(1).map(|at| self.tokens[at]).filter(|_| found.class == TokenClass::Word);
        match [previous, Some(found)].into_iter().flatten().find(|token| looks_like_macro(token)) {
            Some(word) => {
                word.error(format!("`{}` looks like a macro, and macros are not expanded", word.text)).help(PREPROCESS)
            }
            None if found.class == TokenClass::End => found.error(format!("expected {wanted}, but the text ends here")),
            None => found.error(format!("expected {wanted}, found `{}`", found.text)),
        }
    }

    /// Skips a bracket and all up to its partner.
    pub fn skip_group(&mut self) -> Result<()> {
        let open = self.peek();
        if !matches!(open.text, "(" | "[" | "{") {
            return Err(self.expected("`(`"));
        }
        let mut depth = 0_usize;
        loop {
            match self.take().text {
                "(" | "[" | "{" => depth += 1,
                ")" | "]" | "}" if depth == 1 => return Ok(()),
                ")" | "]" | "}" => depth -= 1,
                "" => return Err(open.error(format!("this `{}` is never closed", open.text))),
                _ => {}
            }
        }
    }

    /// Skips to the end, or to one of `stops` outside brackets.
    pub fn skip_until(&mut self, stops: &[&str]) -> Result<()> {
        loop {
            match self.peek().text {
                text if text.is_empty() || stops.contains(&text) => return Ok(()),
                "(" | "[" | "{" => self.skip_group()?,
                _ => self.skip(1),
            }
        }
    }
}

pub fn looks_like_macro(token: &Token) -> bool {
    let text = token.text;
    token.class == TokenClass::Word && text.len() > 2 && (text.starts_with('_') || !text.contains(char::is_lowercase))
}
