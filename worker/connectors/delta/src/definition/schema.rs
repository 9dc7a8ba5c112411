//! The fields that a table must have to take a batch.

use delta_kernel::schema::{ColumnMetadataKey, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use lakeferry_common::schema::Column;
use lakeferry_common::{Error, Result};

use crate::layout::{Layout, StoredColumn};
use crate::table::Table;
use crate::types;

/// The batch's columns alone. One that keeps its name and type keeps its comment and other metadata.
pub fn replaced(table: Option<&Table>, columns: &[Column], layout: &Layout) -> Result<Vec<StructField>> {
    let field = |(column, stored): (&Column, &StoredColumn)| {
        let mut field = StructField::nullable(&column.name, types::to_delta(&column.ty)?);
        let old = table.and_then(|table| table.field(&column.name)).filter(|old| old.data_type == field.data_type);
        field.metadata = old.map(|old| old.metadata.clone()).unwrap_or_default();
        Ok(mapped(field, stored))
    };
    columns.iter().zip(&layout.columns).map(field).collect()
}

/// The table's columns, widened where the batch's are wider, and then the batch's new ones.
pub fn evolved(table: &Table, columns: &[Column], layout: &Layout) -> Result<Vec<StructField>> {
    let mut fields: Vec<_> = table.fields().cloned().collect();
    if layout.is_mapped() && table.mapping_mode() == ColumnMappingMode::None {
        fields = table
            .fields()
            .zip(StoredColumn::newly_mapped(table))
            .map(|(field, stored)| mapped(field.clone(), &stored))
            .collect();
    }
    for (column, stored) in columns.iter().zip(&layout.columns) {
        match fields.iter_mut().find(|field| field.name == column.name) {
            Some(field) => widen(field, column)?,
            None => fields.push(mapped(StructField::nullable(&column.name, types::to_delta(&column.ty)?), stored)),
        }
    }
    Ok(fields)
}

/// Gives the field the column's type, which must hold its values.
pub fn widen(field: &mut StructField, column: &Column) -> Result<()> {
    match types::from_delta(&field.data_type) {
        Some(old) if old == column.ty => {}
        Some(old) if column.ty.holds(&old) => {
            field.data_type = types::to_delta(&column.ty)?;
            // Every file is rewritten, so none is left with an earlier type.
            field.metadata.remove("delta.typeChanges");
        }
        _ => {
            return Err(Error::failed(format!(
                "column '{}' is {} in the Delta table, and the new rows have {}: convert it with --type, leave it \
                 out with --exclude-columns, or replace the table with --mode overwrite",
                column.name, field.data_type, column.ty
            )));
        }
    }
    Ok(())
}

pub fn mapped(mut field: StructField, stored: &StoredColumn) -> StructField {
    if let Some(id) = stored.id {
        field.metadata.extend([
            (ColumnMetadataKey::ColumnMappingId.as_ref().to_owned(), id.into()),
            (ColumnMetadataKey::ColumnMappingPhysicalName.as_ref().to_owned(), stored.name.as_str().into()),
        ]);
    }
    field
}
