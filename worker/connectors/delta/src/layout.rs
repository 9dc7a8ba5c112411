//! How a batch's columns are stored in Parquet files: what a stager needs to know of the table.

use delta_kernel::schema::{ColumnMetadataKey, DataType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::ids::Digest;
use lakeferry_common::schema::Column;
use lakeferry_common::target::Write;
use lakeferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::rows::{Shape, ShapeColumn};
use crate::table::Table;
use crate::{names, types};

/// It follows from the names and the table alone. So a commit plans it again to see whether the
/// table has changed, and a resumed `Replace` gets the layout of the files that it already has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub columns: Vec<StoredColumn>,
    /// The definition planned on. Absent where it does not matter: the job replaces its own table.
    definition: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredColumn {
    /// In Parquet files and in statistics.
    pub name: String,
    /// With column mapping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<i64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub not_null: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub elements_not_null: bool,
}

impl StoredColumn {
    fn nullable(name: impl Into<String>, id: Option<i64>) -> Self {
        Self { name: name.into(), id, not_null: false, elements_not_null: false }
    }

    fn of(field: &StructField, mode: ColumnMappingMode) -> Self {
        Self::nullable(field.physical_name(mode), field.column_mapping_id().filter(|_| mode != ColumnMappingMode::None))
    }
}

impl Layout {
    /// `marked` says whether the table has this job's marker.
    pub fn plan(names: &[String], table: Option<&Table>, write: &Write, marked: bool) -> Result<Self> {
        if names.is_empty() {
            return Err(Error::failed("a Delta table needs at least one column: leave this one out with --exclude"));
        }
        let columns = match (table, write) {
            (Some(table), Write::Append { .. }) => to_append(names, table)?,
            _ => to_replace(names, table),
        };
        let definition = table.filter(|_| *write != Write::Replace || !marked).map(Table::definition_digest);
        Ok(Self { columns, definition })
    }

    pub fn is_mapped(&self) -> bool {
        self.columns.iter().any(|column| column.id.is_some())
    }

    /// The shape of staged files.
    pub fn shape(&self, columns: &[Column]) -> Result<Shape> {
        let column = |(stored, column): (&StoredColumn, &Column)| {
            ShapeColumn::new(&column.name, &stored.name, stored.id, &types::to_delta(&column.ty)?)
        };
        let columns = self.columns.iter().zip(columns).map(column).collect::<Result<_>>()?;
        Ok(Shape { columns, partition_by: Vec::new(), stores_partition_columns: false, by_id: false })
    }

    /// Files with the same digest can stand side by side in a table.
    pub fn file_digest(&self, columns: &[Column]) -> Digest {
        Digest::of(&(&self.columns, columns.iter().map(|column| &column.ty).collect::<Vec<_>>()))
    }
}

fn to_append(names: &[String], table: &Table) -> Result<Vec<StoredColumn>> {
    for field in table.fields().filter(|field| !names.contains(&field.name)) {
        let has_default = field.get_config_value(&ColumnMetadataKey::CurrentDefault).is_some();
        if !field.nullable || has_default {
            return Err(Error::failed(format!(
                "the Delta table's column '{}' {}, and the source has no such column: add it to the source, or \
                 change the table",
                field.name,
                if has_default { "has a default value" } else { "is NOT NULL" }
            )));
        }
    }
    let stored = names.iter().filter_map(|name| table.field(name)).map(|field| StoredColumn {
        not_null: !field.nullable,
        elements_not_null: matches!(&field.data_type, DataType::Array(array) if !array.contains_null),
        ..StoredColumn::of(field, table.mapping_mode())
    });
    Ok(stored.collect())
}

/// A table that has column mapping keeps it, and its columns keep their ids.
fn to_replace(names: &[String], table: Option<&Table>) -> Vec<StoredColumn> {
    let mapped = table.filter(|table| table.mapping_mode() != ColumnMappingMode::None);
    if mapped.is_none() && !names.iter().any(|name| names::needs_mapping(name)) {
        return names.iter().map(|name| StoredColumn::nullable(name, None)).collect();
    }
    let mut last_id = table.map_or(0, Table::max_column_id);
    let store = |name: &String| match mapped.and_then(|table| Some((table.field(name)?, table.mapping_mode()))) {
        Some((field, mode)) => StoredColumn::of(field, mode),
        None => {
            last_id += 1;
            StoredColumn::nullable(format!("col-{last_id}-{}", Digest::of(name).short()), Some(last_id))
        }
    };
    names.iter().map(store).collect()
}
