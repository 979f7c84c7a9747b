//! DWARF expressions in unwind rules.

use std::sync::Arc;

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Operation, Value};

use super::row::FrameState;
use crate::base::{Address, DwarfRegister};

/// An expression can loop. Real ones take a dozen steps.
const MOST_STEPS: u32 = 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    bytes: Arc<[u8]>,
    encoding: gimli::Encoding,
}

impl Expression {
    pub(super) fn new(bytes: &[u8], encoding: gimli::Encoding) -> Self {
        Self { bytes: bytes.into(), encoding }
    }

    fn parsed(&self) -> gimli::Expression<EndianSlice<'_, LittleEndian>> {
        gimli::Expression(EndianSlice::new(&self.bytes, LittleEndian))
    }

    /// Runs the expression with `cfa` as the first value on its stack.
    pub fn evaluate(&self, cfa: Option<Address>, state: &dyn FrameState) -> Option<u64> {
        let mut evaluation = self.parsed().evaluation(self.encoding);
        evaluation.set_max_iterations(MOST_STEPS);
        if let Some(cfa) = cfa {
            evaluation.set_initial_value(cfa.0);
        }
        let mut step = evaluation.evaluate().ok()?;
        loop {
            let next = match step {
                EvaluationResult::Complete => {
                    return evaluation.value_result()?.to_u64(u64::MAX >> (64 - 8 * self.encoding.address_size)).ok();
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(state.register(DwarfRegister(register.0))?))
                }
                EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(state.read(Address(address), size)?))
                }
                _ => return None,
            };
            step = next.ok()?;
        }
    }

    /// The first register that it reads.
    pub fn base(&self) -> Option<DwarfRegister> {
        match Operation::parse(&mut EndianSlice::new(&self.bytes, LittleEndian), self.encoding) {
            Ok(Operation::RegisterOffset { register, .. }) => Some(DwarfRegister(register.0)),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expression(bytes: &[u8]) -> Expression {
        Expression::new(bytes, gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 })
    }

    struct AtPc(u64);

    impl FrameState for AtPc {
        fn register(&self, number: DwarfRegister) -> Option<u64> {
            Some(if number.0 == 16 { self.0 } else { 0x1000 })
        }

        fn read(&self, _: Address, _: u8) -> Option<u64> {
            None
        }
    }

    #[test]
    fn the_rule_of_a_plt_depends_on_the_pc() {
        // rsp + 8 + (((rip & 15) >= 11) << 3)
        let rule = expression(&[0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22]);
        assert_eq!(rule.base(), Some(DwarfRegister(7)));
        assert_eq!(rule.evaluate(None, &AtPc(0x26)), Some(0x1008));
        assert_eq!(rule.evaluate(None, &AtPc(0x2b)), Some(0x1010));
    }

    #[test]
    fn an_endless_expression_gives_up() {
        assert_eq!(expression(&[0x2f, 0xfd, 0xff]).evaluate(None, &AtPc(0)), None);
    }
}
