//! What the user knows that the file does not say.

use std::sync::Arc;

use super::Callee;
use crate::abi::Convention;

/// Facts about one function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Declaration {
    pub convention: Option<&'static Convention>,
    pub never_returns: bool,
}

/// Answers a question about a symbol.
pub type BySymbol<T> = Arc<dyn Fn(&str) -> T + Send + Sync>;

#[derive(Clone, Default)]
pub struct Options {
    /// Replaces the platform's default convention.
    pub convention: Option<&'static Convention>,
    /// Gives the declaration for a symbol, whether the file defines it or imports it.
    pub declarations: Option<BySymbol<Declaration>>,
    /// Gives the summary of an imported function that another file of the same link defines.
    pub externals: Option<BySymbol<Option<Callee>>>,
    /// Analyses every callee to learn what it changes. Otherwise that is done only for a caller that makes no sense
    /// without it, and other callees are taken to keep the convention.
    pub thorough: bool,
}
