//! System V AMD64 psABI, section 3.2.

use super::{Cleanup, Convention, FrameRecord, Variadic};
use crate::abi::placement::site::{Argument, NONTRIVIAL, Placements, Placing};
use crate::abi::placement::{Piece, Unplaceable, ValuePlace};
use crate::abi::types::{Body, DataModel, Float, Kind, RecordField, Type};
use crate::base::register::x86::{R8, R9, R10, R12, R15, RAX, RBP, RBX, RCX, RDI, RDX, RSI};
use crate::base::{Arch, ByteSize, LOW_VECTORS, Part, Platform, Register, RegisterSet};

pub const SYSTEM_V: Convention = Convention {
    id: "sysv",
    name: "System V AMD64",
    arch: Arch::X86_64,
    preserved: RegisterSet::of(&[RBX, RBP]).union(RegisterSet::span(R12, R15)),
    preserved_in_words: "rbx, rbp and r12 to r15",
    reserved: RegisterSet::EMPTY,
    integer_arguments: &[RDI, RSI, RDX, RCX, R8, R9],
    vector_arguments: &LOW_VECTORS,
    hidden_arguments: &[RAX, R10],
    results: RegisterSet::of(&[RAX, RDX, Register::x87(0), Register::x87(1)]).union(RegisterSet::vectors(
        0,
        1,
        Part::Rest,
    )),
    stack_alignment: ByteSize(16),
    red_zone: ByteSize(128),
    home_area: ByteSize(0),
    cleanup: Cleanup::Caller,
    variadic: Variadic::CountIn(RAX),
    integer_result: RAX,
    float_result: LOW_VECTORS[0],
    frame_record: FrameRecord::ABOVE,
    shadow_stack: None,
    marked_variant: None,
    wider_variant: None,
    successor: None,
};

/// Interrupts run on the kernel's own stack, so it has no red zone, and it keeps sp aligned to 8 bytes only.
pub const KERNEL: Convention = Convention {
    id: "kernel",
    name: "Linux kernel x86-64",
    vector_arguments: &[],
    variadic: Variadic::AsFixed,
    stack_alignment: ByteSize(8),
    red_zone: ByteSize(0),
    ..SYSTEM_V
};

/// The class of an eightbyte (section 3.2.3). MEMORY is a [`Classes`] error, with its cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    None,
    Integer,
    Sse,
    SseUp,
    X87,
    X87Up,
}

type Classes = Result<[Class; 8], &'static str>;

const MIXED_X87: &str = "a long double shares its bytes with another type";

fn merge(into: &mut [Class; 8], from: [Class; 8]) -> Result<(), &'static str> {
    for (old, new) in into.iter_mut().zip(from) {
        *old = match (*old, new) {
            (one, other) if one == other => one,
            (Class::None, class) | (class, Class::None) => class,
            (Class::Integer, _) | (_, Class::Integer) => Class::Integer,
            (Class::X87 | Class::X87Up, _) | (_, Class::X87 | Class::X87Up) => return Err(MIXED_X87),
            _ => Class::Sse,
        };
    }
    Ok(())
}

/// The classes of a scalar that covers `bytes`.
fn scalar(bytes: std::ops::Range<u64>, first: Class, rest: Class) -> [Class; 8] {
    std::array::from_fn(|at| match at as u64 {
        at if bytes.is_empty() || !(bytes.start / 8..bytes.end.div_ceil(8)).contains(&at) => Class::None,
        at if at == bytes.start / 8 => first,
        _ => rest,
    })
}

/// The classification, as gcc or as clang reads the specification.
struct Classifier {
    model: DataModel,
    avx: bool,
    gcc: bool,
}

impl Classifier {
    fn classify(&self, ty: &Type, offset: u64) -> Classes {
        const UNALIGNED: &str = "a member is not aligned";
        let size = self.model.size(ty);
        let (first, rest) = match &ty.kind {
            _ if size > 64 || (size > 16 && !self.avx) => return Err("over 16 bytes"),
            _ if ty.is_nontrivial() => return Err("not trivially copyable"),
            Kind::Record(_) if !self.gcc && ty.has_flexible_member() => return Err("it has a flexible member"),
            Kind::Record(_) if !self.gcc && !offset.is_multiple_of(self.model.own_alignment(ty)) => {
                return Err(UNALIGNED);
            }
            Kind::Record(_) | Kind::Array { .. } | Kind::Complex(_) => return self.aggregate(ty, offset),
            _ if !offset.is_multiple_of(size.max(1)) => return Err(UNALIGNED),
            Kind::Float(Float::Extended) => (Class::X87, Class::X87Up),
            // Apple keeps an old clang's class for a vector of one `long long`.
            Kind::Vector { element, size: 8 }
                if self.model.0.platform == Platform::Apple
                    && self.model.size(element) == 8
                    && !matches!(element.kind, Kind::Float(_)) =>
            {
                (Class::Integer, Class::Integer)
            }
            Kind::Float(_) | Kind::Vector { .. } => (Class::Sse, Class::SseUp),
            _ => (Class::Integer, Class::Integer),
        };
        Ok(scalar(offset..offset + size, first, rest))
    }

    fn aggregate(&self, ty: &Type, offset: u64) -> Classes {
        let size = self.model.size(ty);
        let mut classes = [Class::None; 8];
        if let Kind::Array { element, .. } | Kind::Complex(element) = &ty.kind {
            let (step, first) = (self.model.size(element).max(1), (offset / 8) as usize);
            if self.gcc && matches!(ty.kind, Kind::Array { count: Some(_), .. }) && offset % 8 + size > 0 {
                // gcc looks at the first element only, even of an array of none, and repeats its classes.
                let (one, period) = (self.classify(element, offset % 8)?, (offset % 8 + step).div_ceil(8) as usize);
                let words = (offset % 8 + size).div_ceil(8) as usize;
                classes
                    .iter_mut()
                    .skip(first)
                    .take(words)
                    .enumerate()
                    .for_each(|(at, class)| *class = one[at % period]);
            } else {
                (0..size / step).try_for_each(|at| merge(&mut classes, self.classify(element, offset + at * step)?))?;
            }
        } else if let Some(Body { fields, .. }) = ty.body() {
            fields.iter().try_for_each(|field| merge(&mut classes, self.field(field, offset, ty.is_union())?))?;
        }
        let words = size.div_ceil(8) as usize;
        if words > 2 && (classes[0] != Class::Sse || classes[1..words].iter().any(|class| *class != Class::SseUp)) {
            return Err("over 16 bytes");
        }
        for at in 1..8 {
            match (classes[at - 1], classes[at]) {
                (Class::X87, Class::X87Up) | (Class::Sse | Class::SseUp, Class::SseUp) => {}
                // Apple keeps an early revision of the specification here.
                (_, Class::X87Up) if self.model.0.platform == Platform::Apple => classes[at] = Class::Sse,
                (_, Class::X87Up) => return Err(MIXED_X87),
                (_, Class::SseUp) => classes[at] = Class::Sse,
                _ => {}
            }
        }
        Ok(classes)
    }

    fn field(&self, field: &RecordField, offset: u64, in_union: bool) -> Classes {
        let start = offset + field.offset();
        let size = match field.bit_width {
            None => return self.classify(&field.ty, start),
            Some(_) if field.name.is_none() && !self.gcc => 0,
            Some(width) if in_union && self.gcc => {
                let size = width.div_ceil(8).next_power_of_two() as u8;
                return self.classify(&Type::new(Kind::Integer { size, signed: false }, ""), start);
            }
            Some(0) => 0,
            Some(width) => (field.bit_offset % 8 + width).div_ceil(8),
        };
        Ok(scalar(start..start + size, Class::Integer, Class::Integer))
    }
}

fn classify(site: &mut Placing, ty: &Type) -> Classes {
    let by = |gcc| Classifier { model: site.model, avx: site.avx, gcc }.classify(ty, 0);
    let (own, clang) = (by(site.model.follows_gcc()), by(false));
    if own.ok() != clang.ok() {
        let cause = "it reads unnamed bit-fields, flexible arrays and packed members otherwise";
        site.clang_differs(&format!(
            "classifies `{}` as {}: {cause}",
            ty.spelling,
            clang.map_or("MEMORY".into(), names)
        ));
    }
    own
}

fn names(classes: [Class; 8]) -> String {
    let used = classes.iter().filter(|class| !matches!(class, Class::None | Class::SseUp | Class::X87Up));
    let names: Vec<String> = used.map(|class| format!("{class:?}").to_uppercase()).collect();
    if names.is_empty() { "NO_CLASS".into() } else { names.join(", ") }
}

/// The registers that are still free.
struct FreeRegisters {
    integer: &'static [Register],
    vector: &'static [Register],
}

impl FreeRegisters {
    /// Takes a register for each eightbyte, or takes none and names the kind that ran out.
    fn take(&mut self, site: &Placing, size: u64, classes: [Class; 8]) -> Result<Vec<Piece>, &'static str> {
        let (mut integer, mut vector, mut pieces) = (self.integer, self.vector, Vec::new());
        for (at, class) in classes.into_iter().enumerate() {
            let register = match class {
                Class::Integer => *integer.split_off_first().ok_or("integer")?,
                Class::Sse => *vector.split_off_first().ok_or("vector")?,
                Class::X87 => Register::x87(0),
                _ => continue,
            };
            let more =
                classes[at + 1..].iter().take_while(|class| matches!(class, Class::SseUp | Class::X87Up)).count();
            let offset = 8 * at as u64;
            pieces.push(site.piece(register, offset, (8 + 8 * more as u64).min(size.saturating_sub(offset))));
        }
        (self.integer, self.vector) = (integer, vector);
        Ok(pieces)
    }
}

fn in_registers(ty: &Type, pieces: Vec<Piece>, classes: [Class; 8]) -> ValuePlace {
    let reason = match (&ty.kind, pieces.len()) {
        (_, 0) => return ValuePlace::empty(),
        (Kind::Record(_) | Kind::Complex(_), 1) => format!("fits one register, of class {}", names(classes)),
        (_, 1) => format!("class {}", names(classes)),
        _ => format!("two eightbytes: {}", names(classes)),
    };
    ValuePlace::direct(pieces, reason)
}

pub(in crate::abi) fn place(site: &mut Placing) -> Result<Placements, Unplaceable> {
    let mut free = FreeRegisters { integer: SYSTEM_V.integer_arguments, vector: SYSTEM_V.vector_arguments };
    let result = site.result.map(|ty| result(site, ty, &mut free)).transpose()?;
    let arguments = site.arguments.iter().map(|&next| argument(site, next, &mut free)).collect();
    site.vector_count = site.variadic.then(|| (SYSTEM_V.vector_arguments.len() - free.vector.len()) as u8);
    Ok((result, arguments))
}

fn result(site: &mut Placing, ty: &Type, arguments: &mut FreeRegisters) -> Result<ValuePlace, Unplaceable> {
    let size = site.model.size(ty);
    match &ty.kind {
        Kind::Complex(part) if matches!(part.kind, Kind::Float(Float::Extended)) => {
            return Ok(site.spread(&[Register::x87(0), Register::x87(1)], size, size / 2, "class COMPLEX_X87"));
        }
        Kind::Vector { size: 32 | 64, .. } if !site.avx => {
            site.clang_differs("returns a wide vector in several xmm registers")
        }
        _ => {}
    }
    if !site.model.follows_gcc() && !site.avx && matches!(ty.kind, Kind::Vector { size: 32 | 64, .. }) {
        return Err(Unplaceable("a wide vector result has no standard place without AVX: pass --avx".into()));
    }
    Ok(match classify(site, ty) {
        Ok(classes) => {
            let pieces = FreeRegisters { integer: &[RAX, RDX], vector: &LOW_VECTORS }.take(site, size, classes);
            in_registers(ty, pieces.unwrap_or_default(), classes)
        }
        Err(cause) => argument(site, Argument { ty: &Placing::pointer(), extra: false }, arguments)
            .referenced(format!("{cause}, so in the caller's memory; rax returns the address")),
    })
}

fn argument(site: &mut Placing, Argument { ty, extra }: Argument, free: &mut FreeRegisters) -> ValuePlace {
    if ty.is_nontrivial() {
        return argument(site, Argument { ty: &Placing::pointer(), extra }, free).referenced(NONTRIVIAL);
    }
    let size = site.model.size(ty);
    let reason = match classify(site, ty) {
        Err(cause) => format!("{cause}, so in memory"),
        Ok([Class::X87, ..]) => "class X87, which is passed in memory".into(),
        Ok(_) if extra && size > 16 => "a wide vector after `...` goes in memory".into(),
        Ok(_) if site.variadic && size > 16 && !site.model.follows_gcc() => {
            "a variadic function takes wide vectors in memory".into()
        }
        Ok(classes) => match free.take(site, size, classes) {
            Ok(pieces) => {
                if site.variadic && size > 16 {
                    site.clang_differs("passes a variadic function's wide vectors in memory, even those before `...`");
                }
                return in_registers(ty, pieces, classes);
            }
            Err(kind) if size <= 8 => format!("no {kind} register is left"),
            Err(kind) => format!("too few {kind} registers are left for all of it"),
        },
    };
    if matches!(ty.kind, Kind::Integer { size: 16, .. }) && free.integer.len() == 1 {
        site.clang_differs("lets an __int128 that finds only r9 free use it up, which moves later arguments");
        if !site.model.follows_gcc() {
            free.integer = &[];
        }
    }
    site.push(size, site.model.own_alignment(ty), 8, reason)
}
