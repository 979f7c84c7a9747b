//! Where the members of a structure or union go, by the System V rules or by Microsoft's.

use super::{Body, DataModel, MAX_SIZE, RecordField, Type, TypeExtent};

/// A member as it is declared.
pub struct DeclaredMember {
    pub name: Option<String>,
    pub ty: Type,
    pub bit_width: Option<u64>,
    pub packed: bool,
    pub aligned: Option<u64>,
}

/// What a record's attributes and `#pragma pack` say.
#[derive(Clone, Copy, Default)]
pub struct Packing {
    pub packed: bool,
    pub aligned: Option<u64>,
    pub pragma: Option<u64>,
    /// Microsoft's rules, as on Windows or with `ms_struct`.
    pub microsoft: bool,
}

/// Lays out a record. Gives `None` if it is larger than [`MAX_SIZE`].
pub fn lay_out(model: DataModel, is_union: bool, members: Vec<DeclaredMember>, packing: Packing) -> Option<Body> {
    let mut layout =
        RecordBuilder { model, packing, is_union, end: 0, alignment: 1, required_alignment: 0, open_unit: None };
    let mut fields = Vec::with_capacity(members.len());
    for member in members {
        let bit_offset = if packing.microsoft { layout.microsoft(&member) } else { layout.system_v(&member) };
        if layout.end > 8 * MAX_SIZE {
            return None;
        }
        fields.push(RecordField { name: member.name, ty: member.ty, bit_offset, bit_width: member.bit_width });
    }
    let required_alignment = layout.required_alignment.max(packing.aligned.unwrap_or(0));
    let alignment = layout.alignment.max(required_alignment);
    let size = match layout.end.div_ceil(8).next_multiple_of(alignment) {
        0 if model.is_microsoft() && required_alignment >= 4 => alignment,
        0 if model.is_microsoft() => 4,
        size => size,
    };
    Some(Body {
        extent: TypeExtent::of(&fields),
        fields,
        size,
        alignment,
        natural_alignment: layout.alignment,
        required_alignment,
        has_alignment_attribute: packing.aligned.is_some(),
        nontrivial: false,
    })
}

struct RecordBuilder {
    model: DataModel,
    packing: Packing,
    is_union: bool,
    /// The bits used so far.
    end: u64,
    alignment: u64,
    required_alignment: u64,
    /// Microsoft's unit of storage that the last bit-field is in: its size in bytes, and its unused bits.
    open_unit: Option<(u64, u64)>,
}

impl RecordBuilder {
    /// Takes `bits` at the next multiple of `boundary` bits.
    fn take(&mut self, bits: u64, boundary: u64) -> u64 {
        let start = if self.is_union { 0 } else { self.end.next_multiple_of(boundary) };
        self.end = self.end.max(start + bits);
        start
    }

    /// Packing overrides a type's alignment, and `#pragma pack` a member's too.
    fn gcc_alignment(&self, member: &DeclaredMember) -> u64 {
        let natural = if member.packed || self.packing.packed { 1 } else { self.model.alignment(&member.ty) };
        natural.max(member.aligned.unwrap_or(1)).min(self.packing.pragma.unwrap_or(u64::MAX))
    }

    fn system_v(&mut self, member: &DeclaredMember) -> u64 {
        let (size, natural) = (self.model.size(&member.ty), self.model.alignment(&member.ty));
        let packed = member.packed || self.packing.packed;
        let limit = self.packing.pragma.unwrap_or(u64::MAX);
        let asked = member.aligned.unwrap_or(1);
        let alignment = self.gcc_alignment(member);
        let Some(width) = member.bit_width else {
            self.alignment = self.alignment.max(alignment);
            return self.take(8 * size, 8 * alignment);
        };
        if member.name.is_some() || self.model.is_standard_arm() {
            self.alignment = self.alignment.max(match self.packing.pragma {
                _ if width == 0 => natural,
                Some(limit) => natural.max(asked).min(limit),
                None => alignment,
            });
        }
        if member.aligned.is_some() {
            self.take(0, 8 * asked.min(limit));
        }
        let may_straddle = packed || self.packing.pragma.is_some();
        let straddles = self.end % (8 * natural) + width > 8 * size;
        self.take(width, if width == 0 || (straddles && !may_straddle) { 8 * natural } else { 1 })
    }

    fn microsoft(&mut self, member: &DeclaredMember) -> u64 {
        let (ty, model) = (&member.ty, self.model);
        let size = model.size(ty);
        let inner = ty.innermost();
        let by_attribute = ty.typedef_alignment.or(inner.typedef_alignment).is_some()
            || inner.body().is_some_and(|body| body.has_alignment_attribute);
        let required = (member.aligned.unwrap_or(0))
            .max(if by_attribute { model.alignment(ty) } else { 0 })
            .max(inner.body().map_or(0, |body| body.required_alignment));
        let limit = match self.packing.pragma {
            _ if member.packed || self.packing.packed => 1,
            Some(limit) if limit <= model.pointer_size().into() => limit,
            _ => u64::MAX,
        };
        let (alignment, required) = match model.is_mingw() {
            true => (self.gcc_alignment(member), 0),
            false => (model.own_alignment(ty).min(limit).max(required), required),
        };
        let open_unit = self.open_unit.take();
        match (member.bit_width, open_unit) {
            (None, _) => {
                self.required_alignment = self.required_alignment.max(required);
                self.alignment = self.alignment.max(alignment);
                self.take(8 * size, 8 * alignment)
            }
            (Some(0), None) => self.take(0, 1),
            (Some(width), _) if self.is_union && model.is_mingw() => {
                self.alignment = self.alignment.max(if width > 0 { alignment } else { 1 });
                self.take(width, 1)
            }
            (Some(width), Some((unit, free))) if !self.is_union && unit == size && (1..=free).contains(&width) => {
                self.open_unit = Some((unit, free - width));
                self.end - free
            }
            (Some(width), _) => {
                self.open_unit = (width > 0).then(|| (size, 8 * size - width));
                if width == 0 && model.is_mingw() {
                    // gcc does not pack this one, though it packs the next.
                    self.alignment =
                        self.alignment.max(model.alignment(ty).min(self.packing.pragma.unwrap_or(u64::MAX)));
                }
                if !self.is_union {
                    self.alignment = self.alignment.max(alignment);
                }
                self.take(if width > 0 || self.is_union { 8 * size } else { 0 }, 8 * alignment)
            }
        }
    }
}
