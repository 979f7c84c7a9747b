//! The call instruction that a return address follows.

use crate::analysis::{Block, Exit, Program};
use crate::base::Address;
use crate::isa::Flow;

/// A call, and where it goes.
#[derive(Clone, Debug)]
pub struct CallInstruction {
    pub address: Address,
    /// Where control goes first, which may be a stub. `None` if that is known only at run time.
    pub target: Option<Address>,
    /// The function or import that it reaches.
    pub callee: Option<Address>,
}

/// The call whose last byte is just before `return_address`.
///
/// Bytes inside an x86 instruction can look like a call, so this follows the function from its start.
pub fn call_ending_at(program: &Program, return_address: Address) -> Option<CallInstruction> {
    let last_byte = return_address.offset(-1);
    let function = *program.functions().containing(last_byte)?;
    let analysis = program.analyse(function);
    let graph = &analysis.graph;
    let holds =
        |&(id, block): &(_, &Block)| graph.last(id).is_some_and(|last| (block.start..last.end()).contains(&last_byte));
    let Some((id, block)) = graph.reached().find(holds) else {
        return unreached_call(program, function.address, return_address);
    };
    let (Exit::Call(call), Some(last)) = (&block.exit, graph.last(id).filter(|last| last.end() == return_address))
    else {
        return None;
    };
    let target = call.target.as_address().filter(|_| !call.target.is_presumed());
    Some(CallInstruction { address: last.address, target, callee: target.and(call.callee.address) })
}

/// The start of the instruction that has `address` among its later bytes, unless another starts just there.
pub(super) fn instruction_around(program: &Program, address: Address) -> Option<Address> {
    let analysis = program.analyse(*program.functions().containing(address)?);
    let graph = &analysis.graph;
    let instructions = graph.all_instructions();
    let holders = instructions.filter(|one| (one.address..one.end()).contains(&address));
    holders.map(|one| one.address).max().filter(|&start| start != address)
}

/// The call before `return_address` in code that the analysis does not reach, read one instruction after another.
fn unreached_call(program: &Program, start: Address, return_address: Address) -> Option<CallInstruction> {
    let mut lifter = program.isa().lifter(program.image().bytes_at(start)?, start);
    let (mut address, mut effects) = (start, Vec::new());
    while address < return_address {
        effects.clear();
        let instruction = lifter.lift(program.code_address(address), &mut effects);
        let end = address + u64::from(instruction.map_or(program.isa().roles().instruction_alignment, |it| it.length));
        let target = match instruction.filter(|_| end == return_address).map(|instruction| instruction.flow) {
            Some(Flow::Call { target, .. }) => Some(target),
            Some(Flow::CallTo { .. }) => None,
            _ => {
                address = end;
                continue;
            }
        };
        return Some(CallInstruction {
            address,
            target,
            callee: target.and_then(|target| program.callee(target).address),
        });
    }
    None
}
