//! What the user knows that the file does not say.

use std::collections::HashMap;
use std::sync::Arc;

use super::Callee;
use crate::abi::Convention;
use crate::base::Address;

/// Facts about one function.
#[derive(Clone, Copy, Debug, Default)]
pub struct Declaration {
    pub convention: Option<&'static Convention>,
    pub never_returns: bool,
}

/// Gives the summary of the function with this symbol.
pub type Externals = Arc<dyn Fn(&str) -> Option<Callee> + Send + Sync>;

#[derive(Clone, Default)]
pub struct Options {
    /// Replaces the platform's default convention.
    pub convention: Option<&'static Convention>,
    /// By the address of a function or an import.
    pub declarations: HashMap<Address, Declaration>,
    /// Gives the summary of an imported function that another file of the same link defines.
    pub externals: Option<Externals>,
}
