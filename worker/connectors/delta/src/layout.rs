//! How a batch's columns are stored in Parquet files: what a stager needs to know of the table.

use delta_kernel::schema::{ColumnMetadataKey, DataType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::column_names;
use lakeferry_common::ids::Digest;
use lakeferry_common::schema::{Column, ColumnType};
use lakeferry_common::target::{Origin, TableSettings, Write};
use lakeferry_common::{Error, Result};
use serde::{Deserialize, Serialize};

use crate::definition::properties::{self, MAPPING_MODE};
use crate::marker::{self, Record};
use crate::rows::{Shape, ShapeColumn};
use crate::table::Table;
use crate::{features, types};

/// It follows from the names, the settings and the table alone. So a commit plans it again to see whether
/// the table has changed, and a resumed `Replace` gets the layout of the files that it already has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub columns: Vec<StoredColumn>,
    /// The table's partition columns, which the batch need not have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub partition_by: Vec<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stores_partition_columns: bool,
    /// The definition planned on. Absent where it does not matter: the job replaces its own table.
    definition: Option<Digest>,
    /// Whether the batch goes on from a position, which a restore or an overwrite would void.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    continues: bool,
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

    /// A column that a mapped table does not have yet.
    fn next(name: &str, last_id: &mut i64) -> Self {
        *last_id += 1;
        Self::nullable(format!("col-{last_id}-{}", Digest::of(name).short()), Some(*last_id))
    }

    /// The table's columns once mapping is turned on. They keep their names in files, so no file changes.
    pub fn newly_mapped(table: &Table) -> impl Iterator<Item = Self> {
        table.fields().zip(table.max_column_id() + 1..).map(|(field, id)| Self::nullable(&field.name, Some(id)))
    }
}

impl Layout {
    /// `columns` have their names in the table. `record` is this job's, as far as it holds.
    pub fn plan(
        columns: &[Column],
        table: Option<&Table>,
        write: &Write,
        settings: &TableSettings,
        record: Option<&Record>,
    ) -> Result<Self> {
        check_not_empty(columns)?;
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        let kept = table.filter(|_| *write != Write::Replace);
        // Nothing is staged in such a layout: the table is altered first, and planned on again.
        let unaltered = kept.filter(|it| *write == Write::Change && it.fields().map(|field| &field.name).ne(&names));
        Ok(Self {
            columns: match kept.filter(|_| unaltered.is_none()) {
                Some(table) => to_add(&names, table, settings)?,
                None => to_replace(&names, table, settings),
            },
            partition_by: match unaltered {
                Some(table) => table.metadata().partition_columns().to_vec(),
                None => partitioning(columns, table, kept.is_some(), settings)?,
            },
            stores_partition_columns: table.is_some_and(|it| it.has_feature(features::STORED_PARTITION_COLUMNS)),
            definition: table.filter(|_| kept.is_some() || record.is_none()).map(Table::definition_digest),
            continues: kept.is_some() && record.is_some_and(|record| record.position.is_some()),
        })
    }

    /// Under column mapping, a column keeps its name in files whatever it is called, and a new one gets a new name.
    pub fn altered(table: &Table, columns: &[(Column, Origin)]) -> Result<Self> {
        check_not_empty(columns)?;
        let is_awkward =
            |(new, _): &(Column, _)| table.field(&new.name).is_none() && column_names::needs_mapping(&new.name);
        let (present, mut last_id) = present(table, columns.iter().any(is_awkward));
        // Were two columns to come from one, only the first would be it.
        let heir = |old: &str| columns.iter().position(|(_, from)| matches!(from, Origin::Column(it) if it == old));
        let store = |(place, (column, _)): (usize, &(Column, Origin))| match (
            table.fields().position(|old| heir(&old.name) == Some(place)),
            &mut last_id,
        ) {
            (_, None) => StoredColumn::nullable(&column.name, None),
            (Some(old), Some(_)) => present[old].clone(),
            (None, Some(last_id)) => StoredColumn::next(&column.name, last_id),
        };
        let renamed = |old: &String| {
            heir(old).map(|place| columns[place].0.name.clone()).ok_or_else(|| {
                Error::failed(format!(
                    "the Delta table is partitioned by '{old}', so that column cannot be dropped: copy the table \
                     again with another --partition-by"
                ))
            })
        };
        let partition_by: Vec<_> = table.metadata().partition_columns().iter().map(renamed).collect::<Result<_>>()?;
        check_stores_a_column(columns.iter().map(|(column, _)| column), &partition_by)?;
        Ok(Self {
            columns: columns.iter().enumerate().map(store).collect(),
            partition_by,
            stores_partition_columns: table.has_feature(features::STORED_PARTITION_COLUMNS),
            definition: None,
            continues: false,
        })
    }

    pub fn is_mapped(&self) -> bool {
        self.columns.iter().any(|column| column.id.is_some())
    }

    /// The shape of staged files.
    pub fn shape(&self, columns: &[Column]) -> Result<Shape> {
        let place = |name: &String| columns.iter().position(|column| column.name == *name);
        let column = |(stored, column): (&StoredColumn, &Column)| {
            ShapeColumn::new(&column.name, &stored.name, stored.id, &types::to_delta(&column.ty)?)
        };
        Ok(Shape {
            columns: self.columns.iter().zip(columns).map(column).collect::<Result<_>>()?,
            partition_by: self.partition_by.iter().filter_map(place).collect(),
            stores_partition_columns: self.stores_partition_columns,
            by_id: false,
        })
    }

    /// Files with the same digest can stand side by side in a table.
    pub fn file_digest(&self, columns: &[Column]) -> Digest {
        let types: Vec<_> = columns.iter().map(|column| &column.ty).collect();
        Digest::of(&(&self.columns, types, &self.partition_by, self.stores_partition_columns))
    }
}

fn check_not_empty<T>(columns: &[T]) -> Result<()> {
    match columns {
        [] => Err(Error::failed("a Delta table needs at least one column: leave this one out with --exclude")),
        _ => Ok(()),
    }
}

fn check_stores_a_column<'a>(mut columns: impl Iterator<Item = &'a Column>, partition_by: &[String]) -> Result<()> {
    if columns.all(|column| partition_by.contains(&column.name)) {
        return Err(Error::failed(
            "every column is a partition column, which would leave the files none: copy another",
        ));
    }
    Ok(())
}

/// The table's columns, and with column mapping the last id that it has given out.
fn present(table: &Table, needs_mapping: bool) -> (Vec<StoredColumn>, Option<i64>) {
    let present: Vec<_> = match table.mapping_mode() {
        ColumnMappingMode::None if needs_mapping => StoredColumn::newly_mapped(table).collect(),
        mode => table.fields().map(|field| StoredColumn::of(field, mode)).collect(),
    };
    let last_id = present.iter().filter_map(|column| column.id).max().map(|id| id.max(table.max_column_id()));
    (present, last_id)
}

fn to_add(names: &[&str], table: &Table, settings: &TableSettings) -> Result<Vec<StoredColumn>> {
    for field in table.fields().filter(|field| !names.contains(&field.name.as_str())) {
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
    let (present, mut last_id) = present(table, turns_mapping_on(names, table, settings)?);
    let store = |name: &&str| match (table.fields().zip(&present).find(|(field, _)| field.name == *name), &mut last_id)
    {
        (Some((field, stored)), _) => StoredColumn {
            not_null: !field.nullable,
            elements_not_null: matches!(&field.data_type, DataType::Array(array) if !array.contains_null),
            ..stored.clone()
        },
        (None, Some(last_id)) => StoredColumn::next(name, last_id),
        (None, None) => StoredColumn::nullable(*name, None),
    };
    Ok(names.iter().map(store).collect())
}

fn turns_mapping_on(names: &[&str], table: &Table, settings: &TableSettings) -> Result<bool> {
    let awkward = names.iter().find(|name| table.field(name).is_none() && column_names::needs_mapping(name));
    let is_asked = properties::asks_for_mapping(settings);
    if table.mapping_mode() != ColumnMappingMode::None || (awkward.is_none() && !is_asked) {
        return Ok(false);
    }
    if let Some(name) = awkward.filter(|_| !is_asked)
        && !marker::made_by_lakeferry(table)
    {
        return Err(Error::failed(format!(
            "the new column '{name}' needs column mapping, which this table from another tool lacks: allow it with \
             --table-properties {MAPPING_MODE}=name, or rename the column"
        )));
    }
    match table.fields().find(|field| types::has_fields(&field.data_type)) {
        None => Ok(true),
        Some(nested) => Err(Error::failed(format!(
            "Lakeferry cannot turn on column mapping for the nested column '{}': turn it on with another tool",
            nested.name
        ))),
    }
}

/// A table that has column mapping keeps it, and its columns keep their ids.
fn to_replace(names: &[&str], table: Option<&Table>, settings: &TableSettings) -> Vec<StoredColumn> {
    let mapped = table.filter(|table| table.mapping_mode() != ColumnMappingMode::None);
    if mapped.is_none()
        && !properties::asks_for_mapping(settings)
        && !names.iter().any(|it| column_names::needs_mapping(it))
    {
        return names.iter().map(|name| StoredColumn::nullable(*name, None)).collect();
    }
    let mut last_id = table.map_or(0, Table::max_column_id);
    let store = |name: &&str| match mapped.and_then(|table| Some((table.field(name)?, table.mapping_mode()))) {
        Some((field, mode)) => StoredColumn::of(field, mode),
        None => StoredColumn::next(name, &mut last_id),
    };
    names.iter().map(store).collect()
}

fn partitioning(
    columns: &[Column],
    table: Option<&Table>,
    keeps_rows: bool,
    settings: &TableSettings,
) -> Result<Vec<String>> {
    let present = table.map_or(&[][..], |table| table.metadata().partition_columns());
    let asked: Vec<_> = settings.partition_by.iter().map(|column| columns[*column].name.clone()).collect();
    let chosen = if asked.is_empty() { present } else { &asked };
    let is_new = chosen != present;
    if is_new && keeps_rows {
        let present = if present.is_empty() { "nothing".to_owned() } else { present.join(", ") };
        return Err(Error::failed(format!(
            "the Delta table is partitioned by {present}, and only --mode overwrite can change that: leave out \
             --partition-by"
        )));
    }
    if is_new && table.is_some_and(|table| table.has_feature(features::CLUSTERING)) {
        return Err(Error::failed(
            "the Delta table has clustering, so it cannot be partitioned: leave out --partition-by",
        ));
    }
    for (place, name) in chosen.iter().enumerate() {
        let problem = match columns.iter().find(|column| column.name == *name).map(|column| &column.ty) {
            _ if chosen[..place].contains(name) => "is named twice".to_owned(),
            None if !keeps_rows => "is not among the columns copied".to_owned(),
            Some(ty @ ColumnType::List(_)) => format!("is {ty}"),
            Some(ty @ (ColumnType::Float | ColumnType::Double | ColumnType::Binary)) if is_new => {
                format!("is {ty}, which readers do not agree on there")
            }
            _ => continue,
        };
        return Err(Error::failed(format!(
            "the partition column '{name}' {problem}: choose others with --partition-by"
        )));
    }
    check_stores_a_column(columns.iter(), chosen)?;
    Ok(chosen.to_vec())
}
