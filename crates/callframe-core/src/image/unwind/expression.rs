//! DWARF expressions in unwind rules: their common shapes as data, and the rest as something to evaluate.

use std::sync::Arc;

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Operation, Value};

use super::row::{CfaRule, FrameState, RegisterRule, VECTOR_GRANULES};
use crate::base::register::DwarfRegister;
use crate::base::units::{Address, CfaOffset};

/// An expression can loop. Real ones take a dozen steps.
const MOST_STEPS: u32 = 1000;

/// A DWARF expression that has none of the common shapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Expression {
    bytes: Arc<[u8]>,
    encoding: gimli::Encoding,
}

/// `base + offset + scaled * VG`.
#[derive(Clone, Copy, Default)]
struct Sum {
    base: Option<Base>,
    offset: i64,
    scaled: i64,
}

#[derive(Clone, Copy)]
enum Base {
    Cfa,
    Register(DwarfRegister),
    /// The word at a register plus an offset.
    Loaded(DwarfRegister, i64),
}

impl Sum {
    fn constant(offset: i64) -> Self {
        Self { offset, ..Self::default() }
    }

    fn plus(self, other: Self) -> Option<Self> {
        let base = if self.base.is_some() && other.base.is_some() { return None } else { self.base.or(other.base) };
        Some(Self {
            base,
            offset: self.offset.checked_add(other.offset)?,
            scaled: self.scaled.checked_add(other.scaled)?,
        })
    }

    fn times(self, other: Self) -> Option<Self> {
        let (term, factor) = if self.scaled == 0 { (other, self) } else { (self, other) };
        let (offset, scaled) = (term.offset.checked_mul(factor.offset)?, term.scaled.checked_mul(factor.offset)?);
        (term.base.is_none() && factor.base.is_none() && factor.scaled == 0).then_some(Self {
            base: None,
            offset,
            scaled,
        })
    }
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

    /// The expression as one sum, if it is no more than that.
    fn sum(&self, first: Option<Base>) -> Option<Sum> {
        let mut stack: Vec<_> = first.map(|base| Sum { base: Some(base), ..Sum::default() }).into_iter().collect();
        for operation in self.parsed().operations(self.encoding) {
            let value = match operation.ok()? {
                Operation::RegisterOffset { register, offset, .. } if DwarfRegister(register.0) == VECTOR_GRANULES => {
                    Sum { base: None, offset, scaled: 1 }
                }
                Operation::RegisterOffset { register, offset, .. } => {
                    Sum { base: Some(Base::Register(DwarfRegister(register.0))), offset, scaled: 0 }
                }
                Operation::SignedConstant { value } => Sum::constant(value),
                Operation::UnsignedConstant { value } => Sum::constant(value as i64),
                Operation::PlusConstant { value } => stack.pop()?.plus(Sum::constant(value as i64))?,
                Operation::Plus => stack.pop()?.plus(stack.pop()?)?,
                Operation::Minus => stack.pop()?.times(Sum::constant(-1))?.plus(stack.pop()?)?,
                Operation::Mul => stack.pop()?.times(stack.pop()?)?,
                Operation::Deref { size, space: false, .. } if size == self.encoding.address_size => {
                    match stack.pop()? {
                        Sum { base: Some(Base::Register(register)), offset, scaled: 0 } => {
                            Sum { base: Some(Base::Loaded(register, offset)), ..Sum::default() }
                        }
                        _ => return None,
                    }
                }
                _ => return None,
            };
            stack.push(value);
        }
        stack.pop()
    }

    pub(super) fn into_cfa_rule(self) -> CfaRule {
        match self.sum(None) {
            Some(Sum { base: Some(Base::Register(register)), offset, scaled: 0 }) => {
                CfaRule::Register { register, offset }
            }
            Some(Sum { base: Some(Base::Register(register)), offset, scaled }) => {
                CfaRule::Scalable { register, offset, scaled }
            }
            Some(Sum { base: Some(Base::Loaded(register, offset)), offset: addend, scaled: 0 }) => {
                CfaRule::Loaded { register, offset, addend }
            }
            _ => CfaRule::Expression(self),
        }
    }

    /// The rule for a register that is saved at the address which the expression gives.
    pub(super) fn into_save_rule(self) -> RegisterRule {
        match self.sum(Some(Base::Cfa)) {
            Some(Sum { base: Some(Base::Cfa), offset, scaled: 0 }) => RegisterRule::AtCfa(CfaOffset(offset)),
            Some(Sum { base: Some(Base::Cfa), offset, scaled }) => RegisterRule::AtCfaScalable { offset, scaled },
            Some(Sum { base: Some(Base::Register(register)), offset, scaled: 0 }) => {
                RegisterRule::AtRegister { register, offset }
            }
            _ => RegisterRule::AtExpression(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expression(bytes: &[u8]) -> Expression {
        Expression::new(bytes, gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 1 })
    }

    #[test]
    fn common_shapes_become_data() {
        // breg7 -8; deref; plus_uconst 8
        let loaded = expression(&[0x77, 0x78, 0x06, 0x23, 8]).into_cfa_rule();
        assert_eq!(loaded, CfaRule::Loaded { register: DwarfRegister(7), offset: -8, addend: 8 });
        // breg31 0; consts 16; plus; consts 24; bregx VG 0; mul; plus
        let scalable = expression(&[0x8f, 0, 0x11, 16, 0x22, 0x11, 24, 0x92, 46, 0, 0x1e, 0x22]).into_cfa_rule();
        assert_eq!(scalable, CfaRule::Scalable { register: DwarfRegister(31), offset: 16, scaled: 24 });
        // bregx VG 0; lit8; mul; minus
        let saved = expression(&[0x92, 46, 0, 0x38, 0x1e, 0x1c]).into_save_rule();
        assert_eq!(saved, RegisterRule::AtCfaScalable { offset: 0, scaled: -8 });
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
        let rule = expression(&[0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22]).into_cfa_rule();
        assert_eq!(rule.evaluate(&AtPc(0x26), 8), Some(Address(0x1008)));
        assert_eq!(rule.evaluate(&AtPc(0x2b), 8), Some(Address(0x1010)));
    }

    #[test]
    fn an_endless_expression_gives_up() {
        assert_eq!(expression(&[0x2f, 0xfd, 0xff]).evaluate(None, &AtPc(0)), None);
    }
}
