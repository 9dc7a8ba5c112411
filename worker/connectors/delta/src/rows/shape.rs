//! How a table's columns are named and typed in its files.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{DataType, Field, FieldRef, Fields};
use delta_kernel::engine::arrow_conversion::TryFromKernel;
use delta_kernel::schema::{DataType as DeltaType, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::schema::ColumnType;
use lakeferry_common::{Context, Error, Result};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;

use crate::types;

#[derive(Clone, PartialEq)]
pub struct Shape {
    pub columns: Vec<ShapeColumn>,
    /// Places in `columns`, from the outermost folder in.
    pub partition_by: Vec<usize>,
    /// Whether files hold the partition columns too.
    pub stores_partition_columns: bool,
    /// Whether a file's columns are found by id, not by name.
    pub by_id: bool,
}

#[derive(Clone, PartialEq)]
pub struct ShapeColumn {
    /// As the table's users know it.
    pub name: String,
    /// As files, statistics and partition values have it.
    pub field: FieldRef,
    pub delta_type: DeltaType,
    /// The type that its values are given as they are read.
    pub widened_to: Option<ColumnType>,
    /// The one value that it is read as, whatever files hold.
    pub constant: Option<ArrayRef>,
}

impl ShapeColumn {
    pub fn new(name: &str, stored_name: &str, id: Option<i64>, delta_type: &DeltaType) -> Result<Self> {
        let field = with_id(Field::new(stored_name, arrow_type(delta_type, ColumnMappingMode::None)?, true), id);
        Ok(Self { name: name.to_owned(), field, delta_type: delta_type.clone(), widened_to: None, constant: None })
    }

    fn of(field: &StructField, mode: ColumnMappingMode) -> Result<Self> {
        let (name, delta_type) = (field.name.clone(), field.data_type.clone());
        Ok(Self { name, field: arrow_field(field, mode)?, delta_type, widened_to: None, constant: None })
    }

    /// The column that reads the values of `old` in this one's type.
    pub fn reading(&self, old: &Self) -> Self {
        let widened_to = self.column_type().filter(|_| old.field.data_type() != self.field.data_type());
        Self { widened_to, ..old.clone() }
    }

    fn is_stored_like(&self, other: &Self) -> bool {
        (self.field.name(), self.field.data_type()) == (other.field.name(), other.field.data_type())
    }

    /// `None` where no `ColumnType` matches it.
    pub fn column_type(&self) -> Option<ColumnType> {
        types::from_delta(&self.delta_type)
    }
}

impl Shape {
    pub fn new<'a>(
        fields: impl IntoIterator<Item = &'a StructField>,
        partition_by: &[String],
        mode: ColumnMappingMode,
        stores_partition_columns: bool,
    ) -> Result<Self> {
        let columns = fields.into_iter().map(|field| ShapeColumn::of(field, mode)).collect::<Result<Vec<_>>>()?;
        let mut shape =
            Self { columns, partition_by: Vec::new(), stores_partition_columns, by_id: mode == ColumnMappingMode::Id };
        shape.partition_by = partition_by.iter().map(|name| shape.place_of(name)).collect::<Result<_>>()?;
        Ok(shape)
    }

    pub fn place_of(&self, name: &str) -> Result<usize> {
        (self.columns.iter().position(|column| column.name == name))
            .ok_or_else(|| Error::failed(format!("the Delta table's schema lacks its column '{name}'")))
    }

    pub fn all_columns(&self) -> Vec<usize> {
        (0..self.columns.len()).collect()
    }

    /// The shape that reads files of the shape `old` into this one's columns and types.
    pub fn reading(&self, old: &Self) -> Self {
        let as_stored = |column: &ShapeColumn| match old.columns.iter().find(|old| old.name == column.name) {
            Some(old) => column.reading(old),
            None => column.clone(),
        };
        let partition_by = old.partition_by.iter().filter_map(|place| self.place_of(&old.columns[*place].name).ok());
        Self { columns: self.columns.iter().map(as_stored).collect(), partition_by: partition_by.collect(), ..*old }
    }

    /// Whether files of the shape `old` give the right values when they are read as this one.
    pub fn reads_files_of(&self, old: &Self) -> bool {
        let as_stored = self.reading(old);
        self.partition_by.len() == old.partition_by.len()
            && self.partition_by == as_stored.partition_by
            && self.columns.iter().zip(&as_stored.columns).all(|(new, old)| new.is_stored_like(old))
    }

    /// Whether the partition values of files that `source` reads, column for column, hold for this shape too.
    pub fn has_partitions_of(&self, source: &Self) -> bool {
        self.partition_by == source.partition_by
            && self.partition_by.iter().all(|place| self.columns[*place].is_stored_like(&source.columns[*place]))
    }

    pub fn widens(&self) -> bool {
        self.columns.iter().any(|column| column.widened_to.is_some())
    }
}

fn with_id(field: Field, id: Option<i64>) -> FieldRef {
    let id = id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string()));
    Arc::new(field.with_metadata(HashMap::from_iter(id)))
}

fn arrow_field(field: &StructField, mode: ColumnMappingMode) -> Result<FieldRef> {
    let id = field.column_mapping_id().filter(|_| mode != ColumnMappingMode::None);
    Ok(with_id(Field::new(field.physical_name(mode), arrow_type(&field.data_type, mode)?, true), id))
}

fn arrow_type(delta_type: &DeltaType, mode: ColumnMappingMode) -> Result<DataType> {
    let field = |name, delta_type, nullable| Ok::<_, Error>(Field::new(name, arrow_type(delta_type, mode)?, nullable));
    Ok(match delta_type {
        DeltaType::Struct(fields) => {
            DataType::Struct(fields.fields().map(|field| arrow_field(field, mode)).collect::<Result<_>>()?)
        }
        DeltaType::Array(array) => DataType::List(field("element", &array.element_type, true)?.into()),
        DeltaType::Map(map) => {
            let entry = Fields::from(vec![field("key", &map.key_type, false)?, field("value", &map.value_type, true)?]);
            DataType::Map(Field::new_struct("key_value", entry, false).into(), false)
        }
        other => DataType::try_from_kernel(other).or_failed(format_args!("reading the Delta type {other}"))?,
    })
}
