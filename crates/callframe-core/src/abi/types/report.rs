//! A record's layout as plain data.

use std::sync::Arc;

use rustc_hash::FxHashSet;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Body, DataModel, Kind, Record, RecordField, Type};
use crate::abi::triple;
use crate::base::ByteSize;

/// Where the members of a structure or union lie.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RecordLayout {
    pub name: String,
    pub target: Option<&'static str>,
    pub size: ByteSize,
    pub alignment: ByteSize,
    pub fields: Vec<FieldLayout>,
    /// The runs of whole bytes that no member uses.
    pub padding: Vec<PaddingRun>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct FieldLayout {
    pub name: Option<String>,
    #[serde(rename = "type")]
    pub type_name: String,
    pub offset: ByteSize,
    /// For a bit-field, the bytes that it touches.
    pub size: ByteSize,
    /// A bit-field's lowest bit, counted from the start of the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bit_offset: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bit_width: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct PaddingRun {
    pub offset: ByteSize,
    pub size: ByteSize,
}

/// The layout of each record among `types` or inside them, once each, inner ones first.
pub fn records_in<'a>(model: DataModel, types: impl IntoIterator<Item = &'a Type>) -> Vec<RecordLayout> {
    fn visit(model: DataModel, ty: &Type, seen: &mut FxHashSet<*const Record>, layouts: &mut Vec<RecordLayout>) {
        let ty = ty.innermost();
        let (Kind::Record(record), Some(body)) = (&ty.kind, ty.body()) else { return };
        if seen.insert(Arc::as_ptr(record)) {
            body.fields.iter().for_each(|field| visit(model, &field.ty, seen, layouts));
            layouts.push(describe(model, record.name.get().cloned().unwrap_or_else(|| ty.spelling.to_string()), body));
        }
    }
    let (mut seen, mut layouts) = (FxHashSet::default(), Vec::new());
    types.into_iter().for_each(|ty| visit(model, ty, &mut seen, &mut layouts));
    layouts
}

fn describe(model: DataModel, name: String, body: &Body) -> RecordLayout {
    let describe_field = |field: &RecordField| FieldLayout {
        name: field.name.clone(),
        type_name: field.ty.spelling.to_string(),
        offset: ByteSize(field.offset()),
        size: ByteSize(
            field.bit_width.map_or(model.size(&field.ty), |width| (field.bit_offset % 8 + width).div_ceil(8)),
        ),
        bit_offset: field.bit_width.map(|_| field.bit_offset),
        bit_width: field.bit_width,
    };
    let mut fields: Vec<_> =
        body.fields.iter().filter(|field| !field.is_unnamed_bit_field()).map(describe_field).collect();
    fields.sort_by_key(|field| field.offset);
    let (mut padding, mut end) = (Vec::new(), 0);
    for (start, size) in fields.iter().map(|field| (field.offset.0, field.size.0)).chain([(body.size, 0)]) {
        if start > end {
            padding.push(PaddingRun { offset: ByteSize(end), size: ByteSize(start - end) });
        }
        end = end.max(start.saturating_add(size));
    }
    let (size, alignment) = (ByteSize(body.size), ByteSize(body.alignment));
    RecordLayout { name, target: triple::name(model), size, alignment, fields, padding }
}
