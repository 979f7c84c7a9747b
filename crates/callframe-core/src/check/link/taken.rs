//! Whether the other files that refer to a function take its address, or only call it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Definition, LinkedFiles};
use crate::base::Address;
use crate::isa::{Effect, Flow};

/// For each definition, the units that import it, with the address that it has in each.
pub type Importers = FxHashMap<Definition, Vec<(usize, Address)>>;

impl LinkedFiles<'_> {
    /// Whether other files refer to the function, and none of them takes its address.
    pub fn is_only_called(&self, definition: Definition) -> bool {
        let is_taken = |&(unit, address): &(usize, Address)| {
            self.taken_imports[unit].get_or_init(|| self.imports_taken_by(unit)).contains(&address)
        };
        let importers = self.importers.get_or_init(|| self.find_importers()).get(&definition);
        importers.is_some_and(|importers| !importers.iter().any(is_taken))
    }

    fn find_importers(&self) -> Importers {
        let mut all = Importers::default();
        for (unit, image) in self.programs.iter().map(|program| program.image()).enumerate() {
            for (address, import) in image.imports() {
                if let Some(definition) = self.definitions.get(&(image.target(), &*import.name)) {
                    all.entry(*definition).or_default().push((unit, address));
                }
            }
        }
        all
    }

    /// The imports that the unit's data points at, or that its code puts in a register.
    fn imports_taken_by(&self, unit: usize) -> FxHashSet<Address> {
        let (program, image) = (self.program(unit), self.program(unit).image());
        let is_import = |address: &Address| image.import_at(*address).is_some();
        let mut taken: FxHashSet<Address> = image.pointers().map(|(_, to)| to).filter(is_import).collect();
        for function in program.functions().all() {
            program.replay(&program.analyse(*function), |step| {
                let written = step
                    .effects
                    .iter()
                    .filter_map(Effect::written)
                    .filter(|_| step.decoded.instruction.flow == Flow::Next);
                taken.extend(written.filter_map(|to| step.after.get(to).as_address()).filter(is_import));
            });
        }
        taken
    }
}
