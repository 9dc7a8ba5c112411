//! The definition of a table whose columns are added, renamed, dropped or widened.

use std::collections::HashSet;

use arrow::array::Array;
use delta_kernel::schema::StructField;
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::schema::Column;
use lakeferry_common::target::{Origin, TableSettings, Write};
use lakeferry_common::widen::widen;
use lakeferry_common::{Error, Result};

use super::{Definition, Wanted, schema};
use crate::layout::Layout;
use crate::rows::{Shape, ShapeColumn};
use crate::table::Table;
use crate::types;

pub struct Altered {
    pub definition: Definition,
    /// Reads the table's present files as the rows that it is to have.
    pub source: Shape,
    pub impact: Impact,
}

/// What the table's present files would get wrong under the new schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Impact {
    /// Nothing, so they stay.
    Metadata,
    Types,
    Values,
}

impl Altered {
    pub fn plan(table: &Table, columns: &[(Column, Origin)]) -> Result<Self> {
        let origins =
            columns.iter().filter_map(|(_, from)| if let Origin::Column(it) = from { Some(it) } else { None });
        let has_copies = origins.clone().count() > HashSet::<_>::from_iter(origins).len();
        let layout = Layout::altered(table, columns)?;
        let field = |((column, origin), stored): (&(Column, Origin), _)| {
            Ok(schema::mapped(field(table, column, origin)?, stored))
        };
        let fields = columns.iter().zip(&layout.columns).map(field).collect::<Result<_>>()?;
        let (old, is_mapped) = (table.shape()?, layout.is_mapped());
        let present = if is_mapped { as_renamed(&old, columns, &layout) } else { old.clone() };
        let wanted = Wanted {
            columns: &Vec::from_iter(columns.iter().map(|(column, _)| column.clone())),
            settings: &TableSettings::default(),
            layout: &layout,
            write: &Write::Replace,
        };
        let definition = Definition::with_fields(Some(table), wanted, fields, Some(present))?;

        let read = |((column, origin), new): (&(Column, Origin), &ShapeColumn)| match origin {
            Origin::Column(name) => Ok(new.reading(&old.columns[old.place_of(name)?])),
            Origin::Value(value) => Ok(ShapeColumn { constant: Some(widen(value, &column.ty)?), ..new.clone() }),
        };
        let source = Shape {
            columns: columns.iter().zip(&definition.shape.columns).map(read).collect::<Result<_>>()?,
            by_id: table.mapping_mode() == ColumnMappingMode::Id,
            ..definition.shape.clone()
        };

        // Without mapping, a name is all that ties a column to its values in files.
        let stays = |old: &ShapeColumn| {
            columns
                .iter()
                .any(|(new, from)| new.name == old.name && matches!(from, Origin::Column(it) if *it == old.name))
        };
        let fills = source.columns.iter().filter_map(|column| column.constant.as_ref()).any(|value| value.is_valid(0));
        let impact = if fills || has_copies || !(is_mapped || old.columns.iter().all(stays)) {
            Impact::Values
        } else if source.widens() {
            Impact::Types
        } else {
            Impact::Metadata
        };
        Ok(Self { definition, source, impact })
    }
}

/// One that comes from a column keeps its comment and other metadata.
fn field(table: &Table, column: &Column, origin: &Origin) -> Result<StructField> {
    let name = match origin {
        Origin::Column(name) => name,
        Origin::Value(value) if value.len() == 1 => {
            return Ok(StructField::nullable(&column.name, types::to_delta(&column.ty)?));
        }
        Origin::Value(_) => return Err(Error::failed(format!("the new column '{}' needs one value", column.name))),
    };
    let old = table.field(name).ok_or_else(|| Error::failed(format!("the Delta table has no column '{name}'")))?;
    let mut field = StructField { name: column.name.clone(), ..old.clone() };
    schema::widen(&mut field, column)?;
    Ok(field)
}

/// The old columns under the names that mapping gives them now. A dropped one passes for no new one.
fn as_renamed(old: &Shape, columns: &[(Column, Origin)], layout: &Layout) -> Shape {
    let mut renamed = old.clone();
    for column in &mut renamed.columns {
        column.name = match layout.columns.iter().position(|stored| stored.name == *column.field.name()) {
            Some(place) => columns[place].0.name.clone(),
            None => format!("{} (dropped)", column.name),
        };
    }
    renamed
}
