//! Finds what a user may have meant by a name that matches nothing.

const MOST_SUGGESTED: usize = 4;
const MOST_SLIPS: usize = 3;
/// A shorter query is part of too many names.
const LEAST_FRAGMENT: usize = 4;

/// The names that are a few slips from `query` in their last part, and then those that hold it. The best is first.
pub fn near<Name: AsRef<str>>(query: &str, names: impl IntoIterator<Item = Name>) -> Vec<String> {
    let most_slips = (query.len() / 3).clamp(1, MOST_SLIPS).min(query.len().saturating_sub(1));
    let rank = |name: &str| {
        let last = name.rsplit("::").next().unwrap_or(name);
        let slips = (last.len().abs_diff(query.len()) <= most_slips).then(|| strsim::osa_distance(last, query));
        let holds = || (query.len() >= LEAST_FRAGMENT && name.contains(query)).then(|| most_slips + name.len());
        slips.filter(|&slips| slips <= most_slips).or_else(holds)
    };
    let mut ranked: Vec<(usize, String)> =
        names.into_iter().filter_map(|name| Some((rank(name.as_ref())?, name.as_ref().into()))).collect();
    ranked.sort();
    ranked.dedup();
    ranked.into_iter().take(MOST_SUGGESTED).map(|(_, name)| name).collect()
}

/// ``did you mean `a` or `b`?``, if there are any names.
pub fn question(near: &[String]) -> Option<String> {
    let (last, others) = near.split_last()?;
    let others = if others.is_empty() { String::new() } else { format!("`{}` or ", others.join("`, `")) };
    Some(format!("did you mean {others}`{last}`?"))
}

/// The [`question`] as the end of a message, or nothing.
pub fn clause(near: &[String]) -> String {
    question(near).map(|question| format!("; {question}")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slips_come_before_fragments_and_strangers_not_at_all() {
        let ask = |query| question(&near(query, ["leap_year", "ns::laep", "leaf", "char", "f"]));
        assert_eq!(ask("leap").unwrap(), "did you mean `leaf`, `ns::laep` or `leap_year`?");
        assert_eq!((ask("bar"), ask("g"), ask("")), (None, None, None));
    }
}
