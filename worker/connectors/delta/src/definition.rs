//! The schema, properties and protocol that a table must have to take a batch.

use std::collections::HashMap;

use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::schema::{ColumnMetadataKey, StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::schema::Column;
use lakeferry_common::target::Write;
use lakeferry_common::{Context, Error, Result};

use crate::features::{self, CLUSTERING, COLUMN_MAPPING, TIMESTAMP_NTZ};
use crate::layout::{Layout, StoredColumn};
use crate::table::Table;
use crate::types;

const MAPPING_MODE: &str = "delta.columnMapping.mode";
const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
const CHANGE_FEED_COLUMNS: [&str; 3] = ["_change_type", "_commit_version", "_commit_timestamp"];

/// Each part is `None` where the table already has what the batch needs.
#[derive(Default)]
pub struct Redefinition {
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
}

impl Redefinition {
    /// `now` is in milliseconds.
    pub fn plan(table: Option<&Table>, columns: &[Column], layout: &Layout, write: &Write, now: i64) -> Result<Self> {
        if let (Some(table), Write::Append { .. }) = (table, write) {
            return check_same_types(table, columns).map(|()| Self::default());
        }
        let fields = columns.iter().zip(&layout.columns).map(|(column, stored)| field(column, stored, table));
        let fields = fields.collect::<Result<Vec<_>>>()?;
        if let Some(table) = table {
            if table.fields().eq(&fields) {
                return Ok(Self::default());
            }
            check_schema_may_change(table, &fields)?;
        }

        let has_ntz = columns.iter().any(|column| types::is_timestamp_ntz(&column.ty));
        let needed = [layout.is_mapped().then_some(COLUMN_MAPPING), has_ntz.then_some(TIMESTAMP_NTZ)];
        let current = table.map(Table::protocol);
        let protocol = features::protocol_with(current, &Vec::from_iter(needed.into_iter().flatten()))?;
        Ok(Self {
            protocol: (current != Some(&protocol)).then_some(protocol),
            metadata: Some(metadata(table, fields, layout, now)?),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.protocol.is_none() && self.metadata.is_none()
    }
}

fn check_same_types(table: &Table, columns: &[Column]) -> Result<()> {
    for column in columns {
        if let Some(field) = table.field(&column.name)
            && types::from_delta(&field.data_type).as_ref() != Some(&column.ty)
        {
            return Err(Error::failed(format!(
                "column '{}' is {} in the Delta table, and the new rows have {}: convert it with --type, or replace \
                 the table with --mode overwrite",
                column.name, field.data_type, column.ty
            )));
        }
    }
    Ok(())
}

/// A column that keeps its name and type keeps its comment and other metadata.
fn field(column: &Column, stored: &StoredColumn, table: Option<&Table>) -> Result<StructField> {
    let mut field = StructField::nullable(&column.name, types::to_delta(&column.ty)?);
    if let Some(old) = table.and_then(|table| table.field(&column.name)).filter(|old| old.data_type == field.data_type)
    {
        field.metadata = old.metadata.clone();
    }
    if let Some(id) = stored.id {
        field.metadata.extend([
            (ColumnMetadataKey::ColumnMappingId.as_ref().to_owned(), id.into()),
            (ColumnMetadataKey::ColumnMappingPhysicalName.as_ref().to_owned(), stored.name.as_str().into()),
        ]);
    }
    Ok(field)
}

/// A change feed reads the removed files under the new schema, and clustering names its columns.
fn check_schema_may_change(table: &Table, fields: &[StructField]) -> Result<()> {
    let has_feed = table.properties().enable_change_data_feed == Some(true);
    let feature = match has_feed {
        true => "a change data feed (delta.enableChangeDataFeed)",
        false if table.has_feature(CLUSTERING) => "clustering",
        false => return Ok(()),
    };
    let is_kept = |old: &StructField| {
        fields
            .iter()
            .any(|new| (&new.name, &new.data_type, &new.metadata) == (&old.name, &old.data_type, &old.metadata))
    };
    let is_reserved = |new: &StructField| has_feed && CHANGE_FEED_COLUMNS.contains(&new.name.to_lowercase().as_str());
    match table.fields().find(|old| !is_kept(old)).or(fields.iter().find(|new| is_reserved(new))) {
        Some(field) => Err(Error::failed(format!(
            "the Delta table {} has {feature}, which the change to column '{}' would break: turn that off, or choose \
             another table with --target-table",
            table.folder(),
            field.name
        ))),
        None => Ok(()),
    }
}

fn metadata(table: Option<&Table>, fields: Vec<StructField>, layout: &Layout, now: i64) -> Result<Metadata> {
    let schema = StructType::try_new(fields).or_failed("making the Delta schema")?;
    let old = table.map(Table::metadata);
    let mut properties = old.map(|old| old.configuration().clone()).unwrap_or_default();
    if let Some(last_id) = layout.columns.iter().filter_map(|column| column.id).max() {
        properties.insert(MAX_COLUMN_ID.to_owned(), last_id.max(table.map_or(0, Table::max_column_id)).to_string());
        if table.is_none_or(|table| table.mapping_mode() == ColumnMappingMode::None) {
            properties.insert(MAPPING_MODE.to_owned(), "name".to_owned());
        }
    }
    Ok(Metadata::from_parts(
        old.map_or_else(|| uuid::Uuid::new_v4().to_string(), |old| old.id().to_owned()),
        old.and_then(Metadata::name).map(str::to_owned),
        old.and_then(Metadata::description).map(str::to_owned),
        "parquet".to_owned(),
        HashMap::new(),
        serde_json::to_string(&schema).or_failed("making the Delta schema")?,
        Vec::new(),
        old.map_or(Some(now), Metadata::created_time),
        properties,
    ))
}
