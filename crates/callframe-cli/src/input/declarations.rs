//! Text that holds C declarations.

use std::io::{Read, Write};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use anyhow::{Context, ensure};
use callframe_core::abi::parse::ParseError;

use crate::output;

const MAX_TEXT: u64 = 64 << 20;

pub fn read(origin: &str, reader: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_TEXT + 1).read_to_end(&mut bytes).with_context(|| origin.to_owned())?;
    ensure!(
        !bytes.starts_with(b"\xff\xfe") && !bytes.starts_with(b"\xfe\xff"),
        "{origin}: it is UTF-16; save it as UTF-8"
    );
    ensure!(
        !bytes.contains(&0),
        "{origin}: it is not UTF-8 text; for a binary, name a function too: `callframe abi FILE FUNCTION`"
    );
    ensure!(bytes.len() as u64 <= MAX_TEXT, "{origin}: it is over {} MiB, which is the limit", MAX_TEXT >> 20);
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Prints a mistake under the line that holds it.
pub fn report(error: &ParseError, origin: &str, source: &str, on_target: &str) -> anyhow::Result<()> {
    let start = source[..error.span.start].rfind('\n').map_or(0, |newline| newline + 1);
    let end = source[error.span.start..].find(['\r', '\n']).map_or(source.len(), |length| error.span.start + length);
    let shown = |text: &str| output::plain(&text.replace('\t', " ")).into_owned();
    let span = shown(&source[start..error.span.start]).len()..shown(&source[start..error.span.end.min(end)]).len();
    let snippet = Snippet::source(shown(&source[start..end]))
        .line_start(1 + source[..start].matches('\n').count())
        .path(shown(origin))
        .annotation(AnnotationKind::Primary.span(span));
    let help = error.help.as_deref().map(|help| Level::HELP.message(shown(help)));
    let group = Level::ERROR.primary_title(shown(&format!("{error}{on_target}"))).element(snippet).elements(help);
    Ok(writeln!(anstream::stderr(), "{}", Renderer::styled().render(&[group]))?)
}
