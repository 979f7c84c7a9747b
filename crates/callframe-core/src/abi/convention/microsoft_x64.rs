//! Microsoft's "x64 calling convention".

use super::{Cleanup, Convention, FrameRecord, Variadic};
use crate::abi::placement::site::{Argument, NONTRIVIAL, Placements, Placing};
use crate::abi::placement::{Unplaceable, ValuePlace};
use crate::abi::types::{Float, Kind, Type};
use crate::base::register::x86::{R8, R9, R12, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use crate::base::{Arch, ByteSize, LOW_VECTORS, Part, Register, RegisterSet};

pub const MICROSOFT_X64: Convention =
    Convention {
        id: "win64",
        name: "Microsoft x64",
        arch: Arch::X86_64,
        preserved: RegisterSet::of(&[RBX, RBP, RDI, RSI])
            .union(RegisterSet::span(R12, R15))
            .union(RegisterSet::vectors(6, 15, Part::High)),
        preserved_in_words: "rbx, rbp, rdi, rsi, r12 to r15 and xmm6 to xmm15",
        reserved: RegisterSet::EMPTY,
        integer_arguments: &[RCX, RDX, R8, R9],
        vector_arguments: LOW_VECTORS.split_at(4).0,
        hidden_arguments: &[],
        results: RegisterSet::of(&[RAX, RDX, Register::x87(0)]).union(RegisterSet::vectors(0, 1, Part::Rest)),
        stack_alignment: ByteSize(16),
        red_zone: ByteSize(0),
        home_area: ByteSize(32),
        cleanup: Cleanup::Caller,
        variadic: Variadic::InGeneralRegisters,
        integer_result: RAX,
        float_result: LOW_VECTORS[0],
        frame_record: FrameRecord::ABOVE,
        shadow_stack: None,
        marked_variant: None,
        wider_variant: None,
        successor: None,
    };

/// From Microsoft's "__vectorcall".
pub const VECTORCALL: Convention = vectorcall(MICROSOFT_X64);

pub(super) const fn vectorcall(base: Convention) -> Convention {
    let results = base.results.union(RegisterSet::vectors(0, 3, Part::Rest));
    Convention { id: "vectorcall", name: "vectorcall", vector_arguments: LOW_VECTORS.split_at(6).0, results, ..base }
}

/// How a value travels, and why.
enum Passing {
    Integer(String),
    Floating,
    Reference(String),
}

fn passing(site: &mut Placing, ty: &Type) -> Passing {
    let size = site.model.size(ty);
    match &ty.kind {
        _ if ty.is_nontrivial() => return Passing::Reference(NONTRIVIAL.into()),
        Kind::Float(Float::Single | Float::Double) => return Passing::Floating,
        Kind::Float(Float::Half) if !site.model.follows_gcc() => return Passing::Floating,
        Kind::Float(Float::Half) => site.clang_differs("puts a _Float16 in a vector register"),
        Kind::Float(Float::Quad) => site.clang_differs("puts a __float128 in a vector register"),
        Kind::Vector { element, size: 8 } if site.model.size(element) < 8 => {
            site.clang_differs("treats an 8-byte vector of several elements like a 16-byte one");
            if !site.model.follows_gcc() {
                return Passing::Reference("a vector, so by reference".into());
            }
        }
        Kind::Record(_) if size <= 8 && ty.has_flexible_member() => {
            site.clang_differs("passes a structure with a flexible member by reference");
            if !site.model.follows_gcc() {
                return Passing::Reference("it has a flexible member, so by reference".into());
            }
        }
        _ => {}
    }
    match (size, &ty.kind) {
        (1 | 2 | 4 | 8, Kind::Bool | Kind::Integer { .. }) => Passing::Integer("an integer".into()),
        (_, Kind::Pointer) => Passing::Integer("a pointer".into()),
        (1 | 2 | 4 | 8, _) => Passing::Integer(format!("size {size}, so like an integer")),
        _ => Passing::Reference(format!("size {size} is not 1, 2, 4 or 8, so by reference")),
    }
}

pub(in crate::abi) fn place(site: &mut Placing) -> Result<Placements, Unplaceable> {
    let types = site.arguments.iter().map(|argument| argument.ty).chain(site.result);
    if types.into_iter().any(|ty| matches!(ty.kind, Kind::Vector { size, .. } if size > if site.avx { 64 } else { 16 }))
    {
        return Err(Unplaceable(
            "a vector wider than the registers has no standard place: pass --avx if the code uses AVX".into(),
        ));
    }
    if !site.model.follows_gcc() && site.result.is_some_and(|ty| matches!(ty.kind, Kind::Float(Float::Extended))) {
        return Err(Unplaceable("an 80-bit result has no standard place under this convention".into()));
    }
    let result = site.result.map(|ty| result(site, ty));
    let first = usize::from(result.as_ref().is_some_and(|result| result.by_reference));
    let arguments = site.arguments.iter().zip(first..).map(|(&next, position)| argument(site, next, position));
    Ok((result, arguments.collect()))
}

fn result(site: &mut Placing, ty: &Type) -> ValuePlace {
    let size = site.model.size(ty);
    let in_vector = |site: &Placing, reason: &str| site.spread(&LOW_VECTORS, size, size, reason);
    match (passing(site, ty), &ty.kind) {
        (Passing::Integer(reason), _) => site.spread(&[RAX], size, 8, reason),
        (Passing::Floating, _) => in_vector(site, "floating-point"),
        (_, Kind::Integer { .. }) => in_vector(site, "a 16-byte integer returns like a vector"),
        (_, Kind::Vector { .. }) if size <= 16 || !site.model.follows_gcc() => in_vector(site, "a vector"),
        (_, _) if size == 0 && site.model.follows_gcc() => {
            site.clang_differs("takes a hidden pointer for an empty result");
            ValuePlace::empty()
        }
        (Passing::Reference(reason), kind) => {
            if matches!(kind, Kind::Float(_) | Kind::Vector { .. }) {
                site.clang_differs(&format!("returns `{}` in a register", ty.spelling));
            }
            site.spread(&[RCX], 8, 8, "").referenced(format!("{reason}; rax returns the address"))
        }
    }
}

/// Each position has one integer and one vector register, and an argument uses up both.
fn argument(site: &mut Placing, Argument { ty, extra }: Argument, position: usize) -> ValuePlace {
    let passing = passing(site, ty);
    let size = if matches!(passing, Passing::Reference(_)) { 8 } else { site.model.size(ty) };
    let ordinal = position + 1;
    let location = match (MICROSOFT_X64.integer_arguments.get(position), &passing) {
        (None, _) => site.push(size, 8, 8, "only the first four positions have registers"),
        (Some(&integer), Passing::Floating) => {
            // gcc copies only what follows the `...`.
            let is_copied = extra || (site.variadic && !site.model.follows_gcc());
            let also = if is_copied { "; a variadic function takes it in both registers" } else { "" };
            let reason = format!("floating-point, in position {ordinal}{also}");
            let copy = is_copied.then(|| site.piece(integer, 0, size).home.to_string());
            ValuePlace { copy, ..site.spread(&LOW_VECTORS[position..], size, 8, reason) }
        }
        (Some(&integer), Passing::Integer(reason) | Passing::Reference(reason)) => {
            site.spread(&[integer], size, 8, format!("{reason}, in position {ordinal}"))
        }
    };
    match passing {
        Passing::Reference(reason) => location.referenced(reason),
        _ => location,
    }
}
