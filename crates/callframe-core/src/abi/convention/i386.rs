//! The i386 conventions: the System V i386 psABI, section 2.2, and Microsoft's x86 keywords.
//!
//! They preserve the same registers, and differ in which registers carry arguments and in who pops the rest.

use super::{Cleanup, Convention, FrameRecord, Variadic};
use crate::abi::placement::site::{Argument, NONTRIVIAL, Placements, Placing};
use crate::abi::placement::{Unplaceable, ValuePlace};
use crate::abi::types::{DataModel, Float, Kind, Type};
use crate::base::register::x86::{RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use crate::base::{Arch, ByteSize, LOW_VECTORS, Part, Register, RegisterSet};

const CDECL: Convention = Convention {
    id: "cdecl",
    name: "cdecl",
    arch: Arch::I386,
    preserved: RegisterSet::of(&[RBX, RBP, RSI, RDI]),
    preserved_in_words: "ebx, ebp, esi and edi",
    reserved: RegisterSet::EMPTY,
    integer_arguments: &[],
    vector_arguments: LOW_VECTORS.split_at(3).0,
    hidden_arguments: &[],
    results: RegisterSet::of(&[RAX, RDX, Register::x87(0), Register::x87(1)]).union(RegisterSet::vectors(
        0,
        1,
        Part::Rest,
    )),
    stack_alignment: ByteSize(16),
    red_zone: ByteSize(0),
    home_area: ByteSize(0),
    cleanup: Cleanup::CallerButResultPointer,
    variadic: Variadic::AsFixed,
    integer_result: RAX,
    float_result: Register::x87(0),
    frame_record: FrameRecord::ABOVE,
    shadow_stack: None,
    marked_variant: None,
    wider_variant: None,
    successor: Some(&super::system_v::SYSTEM_V),
};

const WINDOWS_CDECL: Convention = Convention { stack_alignment: ByteSize(4), cleanup: Cleanup::Caller, ..CDECL };

const fn stdcall(base: Convention) -> Convention {
    Convention { id: "stdcall", name: "stdcall", cleanup: Cleanup::Callee, ..base }
}

const fn fastcall(base: Convention) -> Convention {
    Convention { id: "fastcall", name: "fastcall", integer_arguments: &[RCX, RDX], ..stdcall(base) }
}

const fn thiscall(base: Convention) -> Convention {
    Convention { id: "thiscall", name: "thiscall", integer_arguments: &[RCX], ..stdcall(base) }
}

const fn regparm(base: Convention) -> Convention {
    Convention { id: "regparm", name: "regparm", integer_arguments: &[RAX, RDX, RCX], cleanup: Cleanup::Caller, ..base }
}

pub const SYSTEM_V: &[&Convention] = &[&CDECL, &stdcall(CDECL), &fastcall(CDECL), &thiscall(CDECL), &regparm(CDECL)];

pub const WINDOWS: &[&Convention] = &[
    &WINDOWS_CDECL,
    &stdcall(WINDOWS_CDECL),
    &fastcall(WINDOWS_CDECL),
    &thiscall(WINDOWS_CDECL),
    &regparm(WINDOWS_CDECL),
    &super::microsoft_x64::vectorcall(fastcall(WINDOWS_CDECL)),
];

const KERNEL_CDECL: Convention = Convention { stack_alignment: ByteSize(4), ..CDECL };

/// The kernel is built with `-mregparm=3` and keeps sp aligned to 4 bytes only.
pub const KERNEL: &[&Convention] = &[&regparm(KERNEL_CDECL), &KERNEL_CDECL];

/// The registers that are still free.
struct Free {
    integer: &'static [Register],
    vector: &'static [Register],
    /// Under fastcall and thiscall, only an integer or pointer of up to 4 bytes can take one.
    words_only: bool,
}

pub(in crate::abi) fn place(site: &mut Placing) -> Result<Placements, Unplaceable> {
    let (model, convention) = (site.model, site.convention);
    let integer = match site.attributes.regparm {
        _ if site.variadic => &[],
        Some(count @ 1..) => &[RAX, RDX, RCX][..count.min(3).into()],
        Some(0) if convention.id == "regparm" => &[],
        _ => convention.integer_arguments,
    };
    let takes_vectors = if model.is_microsoft() { site.attributes.regparm.is_none() } else { !site.variadic };
    let vector = if takes_vectors { convention.vector_arguments } else { &[] };
    let mut free = Free { integer, vector, words_only: matches!(convention.id, "fastcall" | "thiscall") };
    for ty in site.arguments.iter().map(|argument| argument.ty).chain(site.result) {
        match ty.kind {
            Kind::Vector { size, .. } if size > if site.avx { 64 } else { 16 } => {
                return Err(Unplaceable(
                    "a vector wider than the registers has no standard place: pass --avx if the code uses AVX".into(),
                ));
            }
            Kind::Vector { .. } | Kind::Float(Float::Half) => {
                site.note("this assumes that both sides are compiled with SSE2")
            }
            _ => {}
        }
    }
    if convention.id == "thiscall" && site.arguments.first().is_some_and(|first| !is_word(model, first.ty)) {
        if model.is_microsoft() {
            return Err(Unplaceable("the first parameter of a thiscall function must be `this`, a pointer".into()));
        }
        site.clang_differs("gives ecx to the first word of integers, whatever it is part of");
    }
    let is_unusual = |argument: &Argument| match argument.ty.kind {
        Kind::Float(format) => format == Float::Half || argument.ty.spelling.to_string().contains("long"),
        _ => false,
    };
    if model.is_microsoft() && site.attributes.regparm > Some(0) && site.arguments.iter().any(is_unusual) {
        return Err(Unplaceable("Windows has no rule for a long double or a _Float16 under regparm".into()));
    }
    let is_named_vector = |argument: &Argument| !argument.extra && matches!(argument.ty.kind, Kind::Vector { .. });
    if model.is_microsoft() && site.variadic && site.arguments.iter().any(is_named_vector) {
        return Err(Unplaceable(
            "a vector before `...` has no reliable place: clang's caller and callee align it differently".into(),
        ));
    }
    let result = site.result.map(|ty| result(site, ty, &mut free));
    let result_pointer_size = site.stack_size;
    let rules = if model.is_microsoft() { microsoft_argument } else { system_v_argument };
    let arguments = site.arguments.iter().map(|&next| rules(site, next, &mut free)).collect();
    let names_registers =
        site.attributes.regparm > Some(0) || matches!(site.attributes.name, Some("fastcall" | "thiscall"));
    site.callee_pops = match convention.cleanup {
        Cleanup::Callee => site.stack_size,
        Cleanup::CallerButResultPointer if names_registers && result_pointer_size > 0 => {
            site.clang_differs("pops the result pointer of a variadic function that names a register convention");
            0
        }
        Cleanup::CallerButResultPointer => result_pointer_size,
        Cleanup::Caller => 0,
    };
    Ok((result, arguments))
}

fn is_word(model: DataModel, ty: &Type) -> bool {
    (ty.is_integer() || matches!(ty.kind, Kind::Pointer)) && model.size(ty) <= 4
}

/// Whether a record, and each thing in it, has the size of a register or a pair.
fn is_register_sized(model: DataModel, ty: &Type) -> bool {
    matches!(model.size(ty), 1 | 2 | 4 | 8)
        && match &ty.kind {
            Kind::Array { element, .. } => is_register_sized(model, element),
            _ => ty.body().is_none_or(|body| {
                body.fields.iter().all(|field| {
                    let is_ignored = if model.is_mingw() {
                        model.size(&field.ty) == 0
                            && !body.fields.iter().any(|it| matches!(it.ty.kind, Kind::Array { count: None, .. }))
                            || field.bit_width.is_some()
                    } else {
                        field.is_empty()
                    };
                    is_ignored || is_register_sized(model, &field.ty)
                })
            }),
        }
}

fn result(site: &mut Placing, ty: &Type, free: &mut Free) -> ValuePlace {
    let (model, size) = (site.model, site.model.size(ty));
    let is_half = |ty: &Type| matches!(ty.kind, Kind::Float(Float::Half));
    let cause = match &ty.kind {
        _ if ty.is_nontrivial() => "not trivially copyable",
        Kind::Vector { .. } => return site.spread(&LOW_VECTORS, size, size, "a vector"),
        Kind::Float(_) | Kind::Complex(_) if ty.contains(&is_half) => {
            return site.spread(&LOW_VECTORS, size, size, "half precision");
        }
        Kind::Float(_) if size <= 12 => return site.spread(&[Register::x87(0)], size, size, "floating-point"),
        Kind::Record(_) if !model.is_windows() => "a structure or union",
        // gcc returns what only wraps a floating-point number as it would the number.
        Kind::Record(_)
            if model.is_mingw()
                && let Some(inner) =
                    wrapped(model, ty).filter(|it| matches!(it.kind, Kind::Float(_) | Kind::Vector { .. })) =>
        {
            return result(site, inner, free);
        }
        Kind::Record(_) if model.is_mingw() && size == 0 => "it is empty",
        Kind::Record(_) if ty.is_empty_record() && model.is_microsoft() => return ValuePlace::empty(),
        _ if is_register_sized(model, ty) => {
            let reason = match ty.kind {
                Kind::Pointer => "a pointer".into(),
                _ if ty.is_integer() => "an integer".into(),
                _ => format!("size {size}, so like an integer"),
            };
            return site.spread(&[RAX, RDX], size, 4, reason);
        }
        _ if matches!(size, 1 | 2 | 4 | 8) => "a member's size is not 1, 2, 4 or 8",
        _ => "its size is not 1, 2, 4 or 8",
    };
    let pointer = if free.words_only && model.is_microsoft() {
        site.push(4, 4, 4, "")
    } else {
        if free.words_only {
            site.clang_differs("passes the result pointer on the stack");
        }
        if !free.integer.is_empty() && matches!(ty.kind, Kind::Float(_)) {
            site.clang_differs("does not count the register that the pointer to a __float128 result takes");
        }
        system_v_argument(site, Argument { ty: &Placing::pointer(), extra: false }, free)
    };
    pointer.referenced(format!("{cause}, so in the caller's memory; eax returns the address"))
}

/// What gcc sees a value as, if it is floating-point or a vector, or a structure that only wraps one.
fn wrapped(model: DataModel, ty: &Type) -> Option<&Type> {
    match &ty.kind {
        Kind::Float(_) | Kind::Complex(_) | Kind::Vector { .. } => Some(ty),
        Kind::Array { element, count: Some(1) } => wrapped(model, element),
        _ if ty.is_union() || ty.has_flexible_member() => None,
        _ => ty
            .body()?
            .fields
            .iter()
            .filter(|field| model.size(&field.ty) == model.size(ty))
            .find_map(|field| wrapped(model, &field.ty)),
    }
}

fn is_floating(model: DataModel, ty: &Type) -> bool {
    wrapped(model, ty).is_some()
}

/// Whether a scalar or vector inside asks for 16 bytes or more, and nothing around it is packed.
fn holds_aligned_value(model: DataModel, ty: &Type) -> bool {
    model.alignment(ty) >= 16
        && match &ty.kind {
            Kind::Array { element, .. } => holds_aligned_value(model, element),
            Kind::Float(Float::Extended) => false,
            _ => ty.body().is_none_or(|body| body.fields.iter().any(|field| holds_aligned_value(model, &field.ty))),
        }
}

fn in_integer_registers(site: &Placing, size: u64, registers: &[Register]) -> ValuePlace {
    let name = if site.attributes.regparm > Some(0) { "regparm" } else { site.convention.name };
    site.spread(registers, size, 4, format!("the next free register{} of {name}", if size > 4 { "s" } else { "" }))
}

/// Why an argument that took no register is on the stack.
fn stack_reason(site: &Placing, was_eligible: bool) -> String {
    match site.convention {
        _ if site.variadic => "a variadic function takes all on the stack".into(),
        Convention { name, integer_arguments: [], .. } if site.attributes.regparm <= Some(0) => {
            format!("{name} passes arguments on the stack")
        }
        _ if was_eligible => "too few registers are left".into(),
        _ => "this type takes no integer register".into(),
    }
}

fn system_v_argument(site: &mut Placing, Argument { ty, extra }: Argument, free: &mut Free) -> ValuePlace {
    let (model, size) = (site.model, site.model.size(ty));
    if ty.is_nontrivial() {
        return system_v_argument(site, Argument { ty: &Placing::pointer(), extra }, free).referenced(NONTRIVIAL);
    } else if size == 0 {
        return ValuePlace::empty();
    } else if ty.is_empty_record() {
        site.clang_differs("gives no place to a structure that holds no data");
    }
    let is_vector = matches!(ty.kind, Kind::Vector { .. });
    if is_vector && let Some(&register) = free.vector.split_off_first() {
        return site.spread(&[register], size, size, "one of the first three vectors");
    }
    let eligible = if free.words_only { is_word(model, ty) } else { !is_floating(model, ty) };
    let is_plain = !(ty.has_flexible_member() || (size <= 8 && ty.contains(&Type::is_union)));
    let agreed = is_word(model, ty)
        || matches!(ty.kind, Kind::Float(Float::Single | Float::Double))
        || (!free.words_only && eligible && is_plain);
    if !free.integer.is_empty() && !agreed {
        site.clang_differs(&format!("can count the registers that `{}` uses up differently", ty.spelling));
    }
    let mut reason = stack_reason(site, eligible);
    if !is_floating(model, ty) && !free.integer.is_empty() {
        let words = size.div_ceil(4) as usize;
        let (taken, rest) = free.integer.split_at(words.min(free.integer.len()));
        free.integer = rest;
        if eligible && taken.len() == words {
            return in_integer_registers(site, size, taken);
        }
        reason.push_str(if taken.len() == 1 { "; it still uses one up" } else { "; it still uses them up" });
    }
    let plain = Type { typedef_alignment: None, ..ty.clone() };
    let alignment = if holds_aligned_value(model, &plain) { model.own_alignment(ty) } else { 4 };
    if alignment > 4 && !is_vector {
        site.clang_differs(&format!("aligns `{}` to only 4 bytes on the stack", ty.spelling));
    }
    site.push(
        size,
        alignment,
        4,
        if is_vector && !site.variadic { "no vector register is left".into() } else { reason },
    )
}

fn microsoft_argument(site: &mut Placing, Argument { ty, extra }: Argument, free: &mut Free) -> ValuePlace {
    let (model, size) = (site.model, site.model.size(ty));
    let by_reference = |site: &mut Placing, free: &mut Free, reason: &str| {
        microsoft_argument(site, Argument { ty: &Placing::pointer(), extra }, free).referenced(reason)
    };
    match ty.kind {
        _ if ty.is_nontrivial() => return by_reference(site, free, NONTRIVIAL),
        Kind::Record(_)
            if !extra && !ty.has_flexible_member() && ty.body().is_some_and(|body| body.required_alignment > 4) =>
        {
            return by_reference(site, free, "aligned to more than the stack's 4 bytes, so by reference");
        }
        Kind::Vector { .. } => match free.vector.split_off_first() {
            Some(_) if site.variadic => {}
            Some(&register) => return site.spread(&[register], size, size, "one of the first three vectors"),
            None => return by_reference(site, free, "no vector register is free, so by reference"),
        },
        _ => {}
    }
    let eligible = is_word(model, ty) || (ty.is_integer() && !free.words_only);
    if eligible {
        let words = size.div_ceil(4) as usize;
        let (taken, rest) = free.integer.split_at(words.min(free.integer.len()));
        free.integer = rest;
        if taken.len() == words {
            return in_integer_registers(site, size, taken);
        }
    }
    site.push(size, 4, 4, stack_reason(site, eligible))
}

/// The symbol of a C function on Windows. stdcall and fastcall add the bytes of all arguments, in registers or not.
pub(in crate::abi) fn decorate(name: &str, site: &Placing) -> String {
    let bytes: u64 = site.arguments.iter().map(|argument| site.model.size(argument.ty).next_multiple_of(4)).sum();
    match site.convention.id {
        "stdcall" => format!("_{name}@{bytes}"),
        "fastcall" => format!("@{name}@{bytes}"),
        _ => format!("_{name}"),
    }
}
