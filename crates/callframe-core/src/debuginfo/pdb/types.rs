//! Reads a PDB's types.

use std::sync::Arc;

use pdb2::{FallibleIterator, PrimitiveKind, Result, TypeData, TypeFinder, TypeIndex, TypeInformation, Variant};
use rustc_hash::FxHashMap;

use crate::base::ByteSize;
use crate::debuginfo::types::{DEEPEST, MOST_NAME_PARTS, Member, Shape, SourceType, TypeName};

/// Records refer to each other by forward declarations, which name their definitions.
pub type TypeDefinitions = FxHashMap<Vec<u8>, TypeIndex>;

pub fn definitions(types: &TypeInformation) -> Result<TypeDefinitions> {
    let (mut definitions, mut items) = (TypeDefinitions::default(), types.iter());
    while let Some(item) = items.next()? {
        if let Some((name, false)) = item.parse().ok().as_ref().and_then(identity) {
            definitions.insert(name.into(), item.index());
        }
    }
    Ok(definitions)
}

/// A record's name, and whether it is only declared here.
fn identity<'t>(data: &TypeData<'t>) -> Option<(&'t [u8], bool)> {
    let (name, unique_name, properties) = match data {
        TypeData::Class(it) => (it.name, it.unique_name, it.properties),
        TypeData::Union(it) => (it.name, it.unique_name, it.properties),
        TypeData::Enumeration(it) => (it.name, it.unique_name, it.properties),
        _ => return None,
    };
    Some((unique_name.unwrap_or(name).as_bytes(), properties.forward_reference()))
}

pub struct PdbSignature {
    pub result: Arc<SourceType>,
    /// `this` included.
    pub parameter_count: usize,
    pub variadic: bool,
}

pub struct PdbTypeReader<'t> {
    finder: TypeFinder<'t>,
    definitions: &'t TypeDefinitions,
    word: ByteSize,
    known: FxHashMap<TypeIndex, Arc<SourceType>>,
    depth: usize,
}

impl<'t> PdbTypeReader<'t> {
    pub fn new(types: &'t TypeInformation, definitions: &'t TypeDefinitions, word: ByteSize) -> Result<Self> {
        let (mut finder, mut items) = (types.finder(), types.iter());
        while items.next()?.is_some() {
            finder.update(&items);
        }
        Ok(Self { finder, definitions, word, known: FxHashMap::default(), depth: 0 })
    }

    fn data(&self, index: TypeIndex) -> Option<TypeData<'t>> {
        let parse = |index| self.finder.find(index).ok()?.parse().ok();
        let data = parse(index)?;
        let definition =
            identity(&data).filter(|(_, declared)| *declared).and_then(|(name, _)| self.definitions.get(name));
        definition.and_then(|&index| parse(index)).or(Some(data))
    }

    fn arguments(&self, list: TypeIndex) -> Vec<TypeIndex> {
        if let Some(TypeData::ArgumentList(list)) = self.data(list) { list.arguments } else { Vec::new() }
    }

    pub fn signature(&mut self, index: TypeIndex) -> PdbSignature {
        let (result, arguments, has_this) = match self.data(index) {
            Some(TypeData::Procedure(it)) => (it.return_type, self.arguments(it.argument_list), false),
            Some(TypeData::MemberFunction(it)) => {
                (Some(it.return_type), self.arguments(it.argument_list), it.this_pointer_type.is_some())
            }
            _ => (None, Vec::new(), false),
        };
        let variadic = arguments.last() == Some(&TypeIndex(0));
        PdbSignature {
            result: result.map_or_else(|| Arc::new(SourceType::void()), |result| self.get(result)),
            parameter_count: arguments.len() + usize::from(has_this) - usize::from(variadic),
            variadic,
        }
    }

    pub fn get(&mut self, index: TypeIndex) -> Arc<SourceType> {
        if let Some(known) = self.known.get(&index) {
            return known.clone();
        }
        let Some(data) = self.data(index).filter(|_| self.depth < DEEPEST) else {
            return Arc::new(SourceType::unknown());
        };
        // A type that contains itself finds this.
        self.known.insert(index, Arc::new(SourceType::unknown()));
        self.depth += 1;
        let (size, shape) = self.layout(&data);
        let read = Arc::new(SourceType::new(self.spell(index, &mut { MOST_NAME_PARTS }), size, shape));
        self.depth -= 1;
        self.known.insert(index, read.clone());
        read
    }

    fn layout(&mut self, data: &TypeData<'t>) -> (Option<ByteSize>, Arc<Shape>) {
        let (size, shape) = match data {
            TypeData::Primitive(it) if it.indirection.is_some() => {
                (Some(self.word), Shape::Pointer { to_text: it.kind == PrimitiveKind::RChar })
            }
            TypeData::Primitive(it) => {
                let (_, size, shape) = primitive(it.kind);
                ((size > 0).then_some(ByteSize(size)), shape)
            }
            TypeData::Pointer(it) => {
                let target = self.spell(it.underlying_type, &mut { MOST_NAME_PARTS }).into_name();
                (Some(self.word), Shape::Pointer { to_text: matches!(target.as_str(), "char" | "const char") })
            }
            TypeData::Modifier(pdb2::ModifierType { underlying_type, .. })
            | TypeData::Bitfield(pdb2::BitfieldType { underlying_type, .. })
            | TypeData::Alias(pdb2::AliasType { underlying_type, .. }) => {
                let inner = self.get(*underlying_type);
                return (inner.size, inner.shape.clone());
            }
            TypeData::Array(it) => {
                let shape = Shape::Array { element: self.get(it.element_type), count: self.count(it), vector: false };
                (it.dimensions.last().map(|&bytes| ByteSize(bytes.into())).filter(|size| size.0 > 0), shape)
            }
            _ if identity(data).is_some_and(|(_, declared)| declared) => (None, Shape::Opaque),
            TypeData::Class(it) => (Some(ByteSize(it.size)), self.record(it.fields, false)),
            TypeData::Union(it) => (Some(ByteSize(it.size)), self.record(Some(it.fields), true)),
            TypeData::Enumeration(it) => {
                let value = |field| match field {
                    TypeData::Enumerate(it) => Some((it.name.to_string().into_owned(), number(it.value))),
                    _ => None,
                };
                let values = self.fields(Some(it.fields)).into_iter().filter_map(value).collect();
                (self.get(it.underlying_type).size, Shape::Enumeration { signed: true, values })
            }
            _ => (None, Shape::Opaque),
        };
        (size, Arc::new(shape))
    }

    /// An array's record gives its size in bytes.
    fn count(&mut self, array: &pdb2::ArrayType) -> Option<u64> {
        u64::from(*array.dimensions.last()?)
            .checked_div(self.get(array.element_type).size?.0)
            .filter(|&count| count > 0)
    }

    fn fields(&self, first: Option<TypeIndex>) -> Vec<TypeData<'t>> {
        let list = |index| if let TypeData::FieldList(list) = self.data(index?)? { Some(list) } else { None };
        std::iter::successors(list(first), |it| list(it.continuation)).take(DEEPEST).flat_map(|it| it.fields).collect()
    }

    fn record(&mut self, fields: Option<TypeIndex>, is_union: bool) -> Shape {
        let mut members = Vec::new();
        for field in self.fields(fields) {
            let (name, index, offset) = match field {
                TypeData::Member(it) => (it.name.to_string().into_owned(), it.field_type, it.offset),
                TypeData::BaseClass(it) => (String::new(), it.base_class, it.offset.into()),
                _ => continue,
            };
            let (position, bits) = match self.data(index) {
                Some(TypeData::Bitfield(it)) => (it.position.into(), Some(it.length.into())),
                _ => (0, None),
            };
            let bit_offset = offset.saturating_mul(8).saturating_add(position);
            members.push(Member { name, ty: self.get(index), bit_offset, bits });
        }
        Shape::Record { members, is_union, passed_by_reference: false }
    }

    fn spell(&mut self, index: TypeIndex, budget: &mut usize) -> TypeName {
        let Some(left) = budget.checked_sub(1) else { return TypeName::of("...") };
        *budget = left;
        match self.data(index) {
            Some(TypeData::Primitive(it)) if it.indirection.is_some() => {
                TypeName::of(primitive(it.kind).0).pointer("*")
            }
            Some(TypeData::Primitive(it)) => TypeName::of(primitive(it.kind).0),
            Some(TypeData::Pointer(it)) => self.spell(it.underlying_type, budget).pointer("*"),
            Some(TypeData::Modifier(it)) => {
                self.spell(it.underlying_type, budget).qualified(if it.constant { "const" } else { "volatile" })
            }
            Some(TypeData::Bitfield(it)) => self.spell(it.underlying_type, budget),
            Some(TypeData::Array(it)) => self.spell(it.element_type, budget).array(self.count(&it)),
            Some(TypeData::Procedure(it)) => {
                let result = it.return_type.map_or(TypeName::of("void"), |result| self.spell(result, budget));
                let arguments = self.arguments(it.argument_list).into_iter().take(MOST_NAME_PARTS);
                result.function(arguments.map(|argument| self.spell(argument, budget)))
            }
            other => TypeName::of(other.and_then(|data| data.name()).map_or("?".into(), |name| name.to_string())),
        }
    }
}

/// The name, size and shape of a built-in type.
fn primitive(kind: PrimitiveKind) -> (&'static str, u64, Shape) {
    use PrimitiveKind as Kind;
    let (signed, unsigned) = (Shape::Integer { signed: true }, Shape::Integer { signed: false });
    match kind {
        Kind::NoType => ("...", 0, Shape::Void),
        Kind::Void => ("void", 0, Shape::Void),
        Kind::RChar => ("char", 1, Shape::Character { signed: true }),
        Kind::Char | Kind::I8 => ("signed char", 1, Shape::Character { signed: true }),
        Kind::UChar | Kind::U8 => ("unsigned char", 1, Shape::Character { signed: false }),
        Kind::Char8 => ("char8_t", 1, Shape::Character { signed: false }),
        Kind::WChar => ("wchar_t", 2, Shape::Character { signed: false }),
        Kind::RChar16 => ("char16_t", 2, Shape::Character { signed: false }),
        Kind::RChar32 => ("char32_t", 4, Shape::Character { signed: false }),
        Kind::Short | Kind::I16 => ("short", 2, signed),
        Kind::UShort | Kind::U16 => ("unsigned short", 2, unsigned),
        Kind::I32 => ("int", 4, signed),
        Kind::U32 => ("unsigned int", 4, unsigned),
        Kind::Long => ("long", 4, signed),
        Kind::ULong => ("unsigned long", 4, unsigned),
        Kind::HRESULT => ("HRESULT", 4, signed),
        Kind::Quad | Kind::I64 => ("long long", 8, signed),
        Kind::UQuad | Kind::U64 => ("unsigned long long", 8, unsigned),
        Kind::Octa | Kind::I128 => ("__int128", 16, signed),
        Kind::UOcta | Kind::U128 => ("unsigned __int128", 16, unsigned),
        Kind::F16 => ("_Float16", 2, Shape::Float),
        Kind::F32 => ("float", 4, Shape::Float),
        Kind::F64 => ("double", 8, Shape::Float),
        Kind::F80 => ("long double", 10, Shape::Float),
        Kind::Bool8 => ("bool", 1, Shape::Boolean),
        _ => ("?", 0, Shape::Opaque),
    }
}

fn number(value: Variant) -> i64 {
    match value {
        Variant::U8(value) => value.into(),
        Variant::U16(value) => value.into(),
        Variant::U32(value) => value.into(),
        Variant::U64(value) => value as i64,
        Variant::I8(value) => value.into(),
        Variant::I16(value) => value.into(),
        Variant::I32(value) => value.into(),
        Variant::I64(value) => value,
    }
}
