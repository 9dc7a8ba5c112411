//! The schema, properties and protocol that a table must have to take a batch.

pub mod altered;
pub mod properties;
mod schema;

use std::collections::HashMap;

use delta_kernel::actions::{Metadata, Protocol};
use delta_kernel::schema::{StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::schema::Column;
use lakeferry_common::target::{Strategy, TableSettings, TargetTable, Write};
use lakeferry_common::{Context, Error, Result};

use self::properties::{APPEND_ONLY, CHANGE_FEED, DELETION_VECTORS, MAPPING_MODE, MAX_COLUMN_ID};
use crate::features::{self, CLUSTERING, COLUMN_MAPPING, TIMESTAMP_NTZ};
use crate::layout::Layout;
use crate::rows::Shape;
use crate::table::Table;
use crate::{marker, types};

pub const CHANGE_TYPE_COLUMN: &str = "_change_type";
const CHANGE_FEED_COLUMNS: [&str; 3] = [CHANGE_TYPE_COLUMN, "_commit_version", "_commit_timestamp"];

/// The table as one commit leaves it.
pub struct Definition {
    /// Each is `None` where the table already has what the batch needs.
    pub protocol: Option<Protocol>,
    pub metadata: Option<Metadata>,
    pub shape: Shape,
    /// Reads the table's present files in the columns and types of `shape`.
    pub old_shape: Shape,
    /// Whether those files would be misread under the new schema.
    pub reshapes_rows: bool,
    pub uses_vectors: bool,
    pub has_feed: bool,
}

/// What a commit asks of the table.
#[derive(Clone, Copy)]
struct Wanted<'a> {
    columns: &'a [Column],
    settings: &'a TableSettings,
    layout: &'a Layout,
    write: &'a Write,
}

impl Definition {
    pub fn plan(table: Option<&Table>, target: &TargetTable, layout: &Layout, write: &Write) -> Result<Self> {
        let fields = match table.filter(|_| *write != Write::Replace) {
            Some(table) => schema::evolved(table, &target.columns, layout)?,
            None => schema::replaced(table, &target.columns, layout)?,
        };
        let wanted = Wanted { columns: &target.columns, settings: &target.settings, layout, write };
        Self::with_fields(table, wanted, fields, table.map(Table::shape).transpose()?)
    }

    /// `present` is the shape of the table's files.
    fn with_fields(
        table: Option<&Table>,
        wanted: Wanted<'_>,
        fields: Vec<StructField>,
        present: Option<Shape>,
    ) -> Result<Self> {
        let Wanted { settings, layout, write, .. } = wanted;
        let is_ours = table.is_none_or(marker::made_by_lakeferry);
        let mut properties = properties::wanted(table, settings)?;
        let marks_rows =
            *write == Write::Change || matches!(write, Write::Merge(merge) if merge.strategy != Strategy::Switch);
        if marks_rows && is_ours && settings.deletion_vectors.is_none() {
            properties.entry(DELETION_VECTORS.to_owned()).or_insert_with(|| true.to_string());
        }
        let mut mode = table.map_or(ColumnMappingMode::None, Table::mapping_mode);
        if let Some(last_id) =
            fields.iter().filter_map(StructField::column_mapping_id).max().filter(|_| layout.is_mapped())
        {
            properties.insert(MAX_COLUMN_ID.to_owned(), last_id.max(table.map_or(0, Table::max_column_id)).to_string());
            if mode == ColumnMappingMode::None {
                properties.insert(MAPPING_MODE.to_owned(), "name".to_owned());
                mode = ColumnMappingMode::Name;
            }
        }

        let protocol = protocol(table, wanted, &properties, is_ours || *write == Write::Replace)?;
        let is_on = |key, feature| {
            properties::is_on(&properties, key) && features::writer_features(&protocol).contains(feature)
        };
        let shape = Shape::new(&fields, &layout.partition_by, mode, layout.stores_partition_columns)?;
        let present = present.unwrap_or_else(|| shape.clone());
        let definition = Self {
            uses_vectors: is_on(DELETION_VECTORS, features::DELETION_VECTORS),
            has_feed: is_on(CHANGE_FEED, features::CHANGE_FEED),
            protocol: (table.map(Table::protocol) != Some(&protocol)).then_some(protocol),
            reshapes_rows: !shape.reads_files_of(&present),
            metadata: metadata(table, fields, &layout.partition_by, properties)?,
            old_shape: shape.reading(&present),
            shape,
        };
        definition.check(table, &present, write)?;
        Ok(definition)
    }

    pub fn is_unchanged(&self) -> bool {
        self.protocol.is_none() && self.metadata.is_none()
    }

    fn check(&self, table: Option<&Table>, present: &Shape, write: &Write) -> Result<()> {
        let mut names = self.shape.columns.iter().map(|column| &column.name);
        if let Some(name) = names.find(|it| self.has_feed && CHANGE_FEED_COLUMNS.contains(&it.to_lowercase().as_str()))
        {
            return Err(Error::failed(format!(
                "a table with a change data feed cannot have a column '{name}': rename it, or leave it out with \
                 --exclude-columns"
            )));
        }
        let Some(table) = table else { return Ok(()) };
        let refuse = |feature: &str, column: &str| {
            Err(Error::failed(format!(
                "the Delta table {} has {feature}, which the change to column '{column}' would break: turn that off, \
                 or choose another table with --target-table",
                table.folder()
            )))
        };
        for old in &present.columns {
            let new = self.shape.columns.iter().find(|new| new.name == old.name);
            let is_retyped = new.is_some_and(|new| new.field.data_type() != old.field.data_type());
            let is_widened =
                new.and_then(|new| new.column_type()).zip(old.column_type()).is_some_and(|(new, old)| new.holds(&old));
            // Clustering names its columns, and the feed must show the old rows in the new types.
            if table.has_feature(CLUSTERING)
                && (is_retyped || new.is_none_or(|new| new.field.name() != old.field.name()))
            {
                return refuse("clustering", &old.name);
            } else if self.has_feed && is_retyped && !is_widened {
                return refuse(&format!("a change data feed ({CHANGE_FEED})"), &old.name);
            } else if is_retyped && *write != Write::Replace && table.properties().append_only == Some(true) {
                return refuse(&format!("the property {APPEND_ONLY}"), &old.name);
            }
        }
        Ok(())
    }
}

/// Unless `may_raise`, only what the settings ask for raises it.
fn protocol(
    table: Option<&Table>,
    Wanted { columns, settings, layout, .. }: Wanted<'_>,
    properties: &HashMap<String, String>,
    may_raise: bool,
) -> Result<Protocol> {
    let mut needed = Vec::from_iter(properties::features(settings));
    if let Some(column) = columns.iter().find(|column| types::is_timestamp_ntz(&column.ty)) {
        if !may_raise && needed.is_empty() && table.is_some_and(|table| !table.has_feature(TIMESTAMP_NTZ)) {
            return Err(Error::failed(format!(
                "column '{}' needs the Delta feature {TIMESTAMP_NTZ}, which this table from another tool lacks: allow \
                 it with --table-properties delta.feature.{TIMESTAMP_NTZ}=supported, or convert the column with --type",
                column.name
            )));
        }
        needed.push(TIMESTAMP_NTZ);
    }
    needed.extend(layout.is_mapped().then_some(COLUMN_MAPPING));
    let old = table.map(|table| table.metadata().configuration());
    for (key, feature, asked) in [
        (DELETION_VECTORS, features::DELETION_VECTORS, settings.deletion_vectors),
        (CHANGE_FEED, features::CHANGE_FEED, settings.change_data_feed),
        (APPEND_ONLY, features::APPEND_ONLY, None),
    ] {
        let is_asked = asked.is_some() || old.is_none_or(|old| !properties::is_on(old, key));
        needed.extend((is_asked && properties::is_on(properties, key)).then_some(feature));
    }
    features::protocol_with(table.map(Table::protocol), &needed)
}

/// `None` if the table has the same.
fn metadata(
    table: Option<&Table>,
    fields: Vec<StructField>,
    partition_by: &[String],
    properties: HashMap<String, String>,
) -> Result<Option<Metadata>> {
    let old = table.map(Table::metadata);
    if table.is_some_and(|table| table.fields().eq(&fields))
        && old.is_some_and(|old| old.partition_columns() == partition_by && *old.configuration() == properties)
    {
        return Ok(None);
    }
    let schema = StructType::try_new(fields).or_failed("making the Delta schema")?;
    Ok(Some(Metadata::from_parts(
        old.map_or_else(|| uuid::Uuid::new_v4().to_string(), |old| old.id().to_owned()),
        old.and_then(Metadata::name).map(str::to_owned),
        old.and_then(Metadata::description).map(str::to_owned),
        "parquet".to_owned(),
        HashMap::new(),
        serde_json::to_string(&schema).or_failed("making the Delta schema")?,
        partition_by.to_vec(),
        old.map_or_else(|| Some(chrono::Utc::now().timestamp_millis()), Metadata::created_time),
        properties,
    )))
}
