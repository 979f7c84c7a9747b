//! Sets aside what the `[[allow]]` entries of `callframe.toml` cover.

use callframe::check::Rule;
use toml::Spanned;

use super::results::{Results, Subject, UNDECIDED};
use crate::config::{Allow, Config, Source};
use crate::output;

/// Refuses a name that is neither a rule's nor `undecided`.
pub fn require_rule(source: &Source, name: &Spanned<String>) -> anyhow::Result<()> {
    let known = || Rule::ALL.iter().map(|rule| rule.name()).chain([UNDECIDED]);
    if known().any(|known| known == name.get_ref()) {
        return Ok(());
    }
    let nearest = known().min_by_key(|known| strsim::levenshtein(known, name.get_ref())).unwrap_or_default();
    let message = format!(
        "there is no rule `{}`; the nearest is `{nearest}`, and `callframe explain` lists them",
        name.get_ref()
    );
    Err(source.error(name.span(), message))
}

/// Moves allowed findings out of the results, and prints a note for each entry that allows nothing.
pub fn apply(config: &Config, results: &mut Results) {
    // Every entry is asked, so that one which overlaps another does not look stale.
    let allows = |rule: &str, subject: Subject| {
        config.allow.iter().filter(|entry| entry.rule.get_ref() == rule && covers(entry, subject)).count() > 0
    };
    results.allowed = results.set_aside(|rule, subject, _| allows(rule, subject));
    for Allow { rule, function, .. } in config.allow.iter().filter(|entry| !entry.function.has_matched()) {
        let what =
            if rule.get_ref() == UNDECIDED { "is undecided".into() } else { format!("breaks {}", rule.get_ref()) };
        let place = config.source.locate(function.span());
        output::note(format_args!(
            "{place}: this entry allows nothing: no function in these files that matches `{function}` {what}"
        ));
    }
}

fn covers(entry: &Allow, Subject { input, function }: Subject) -> bool {
    let image = &*input.image;
    let mut symbols = image.symbols_at(function.address).iter().map(|symbol| image.name(symbol));
    entry.function.matches(&function.name) || symbols.any(|symbol| entry.function.matches_symbol(image, symbol))
}
