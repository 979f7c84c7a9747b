//! Why each rule exists. The text is the Markdown file beside the rule's code.

use schemars::JsonSchema;
use serde::Serialize;

use super::Rule;

/// A rule, explained.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Explanation {
    pub rule: Rule,
    /// One sentence that says when the rule is broken.
    pub summary: String,
    /// Paragraphs that say what then goes wrong.
    pub reason: Vec<String>,
    /// Code that breaks this rule and no other.
    pub faulty: Example,
    /// The same code, put right.
    pub mended: Example,
    /// Each document that states the rule, with the title of its section.
    pub specification: Vec<&'static str>,
}

/// A whole source file for the GNU assembler.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Example {
    /// The triple to assemble it for.
    pub target: &'static str,
    pub source: &'static str,
}

impl Rule {
    /// The reason for the rule, with examples.
    pub fn explanation(self) -> Explanation {
        // Each part after the first starts with the rest of its heading.
        let mut parts = self.markdown().split("\n## ");
        let mut next = || parts.next().unwrap_or_default();
        let mut paragraphs = next().split("\n\n").map(|paragraph| paragraph.trim().replace('\n', " "));
        Explanation {
            rule: self,
            summary: paragraphs.next().unwrap_or_default(),
            reason: paragraphs.collect(),
            faulty: Example::fenced_in(next()),
            mended: Example::fenced_in(next()),
            specification: next().lines().filter_map(|line| line.strip_prefix("- ")).collect(),
        }
    }
}

impl Example {
    fn fenced_in(part: &'static str) -> Self {
        let block = part.split("```").nth(1).unwrap_or_default().trim_start_matches("asm ");
        let (target, source) = block.split_once('\n').unwrap_or_default();
        Self { target, source }
    }
}

#[cfg(test)]
mod tests {
    use super::Rule;

    #[test]
    fn every_explanation_has_every_part() {
        for rule in Rule::ALL {
            let explanation = rule.explanation();
            assert!(explanation.summary.ends_with('.') && !explanation.reason.is_empty(), "{rule}");
            assert!(explanation.faulty.source.contains(".globl") && !explanation.specification.is_empty(), "{rule}");
            assert_eq!(explanation.faulty.target, explanation.mended.target, "{rule}");
            assert_ne!(explanation.faulty.source, explanation.mended.source, "{rule}");
        }
    }
}
