//! A statement's result: its rows as text, or where to fetch them.

use lakeferry_common::{Cancel, Error, Result};
use serde::{Deserialize, Serialize};

use super::client::Client;
use super::wire::{Finished, Manifest};
use super::{Fault, chunk};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ResultColumn {
    pub name: String,
    /// As SQL spells it, such as `DECIMAL(10,2)`.
    pub type_text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    pub columns: Vec<ResultColumn>,
    pub rows: Vec<Vec<Option<String>>>,
}

/// Holds no link, so it is no secret, and any worker with the same login can read its chunks.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Linked {
    pub columns: Vec<ResultColumn>,
    pub chunk_rows: Vec<u64>,
    pub(super) id: String,
}

impl Reply {
    /// `None` for NULL, and for a row or column that is not there. Columns compare without case.
    pub fn get(&self, row: usize, column: &str) -> Option<&str> {
        let position = self.columns.iter().position(|found| found.name.eq_ignore_ascii_case(column))?;
        self.rows.get(row)?.get(position)?.as_deref()
    }

    pub fn number(&self, row: usize, column: &str) -> Result<u64> {
        let number = self.get(row, column).and_then(|text| text.parse().ok());
        number.ok_or_else(|| Error::failed(format!("Databricks' reply has no number for {column}")))
    }

    pub(super) async fn gather(client: &Client, finished: Finished, cancel: &Cancel) -> Result<Self, Fault> {
        let Finished { id, manifest, first } = finished;
        refuse_truncated(&manifest)?;
        let (mut rows, mut next) = (first.data_array.unwrap_or_default(), first.next_chunk_index);
        while let Some(index) = next {
            let chunk = chunk::describe(client, &id, index, cancel).await?;
            rows.extend(chunk.data_array.unwrap_or_default());
            next = chunk.next_chunk_index.filter(|next| *next > index);
        }
        check_total(&manifest, rows.len() as u64)?;
        Ok(Self { columns: manifest.schema.columns, rows })
    }
}

impl Linked {
    pub(super) fn of(Finished { id, mut manifest, .. }: Finished) -> Result<Self> {
        refuse_truncated(&manifest)?;
        manifest.chunks.sort_by_key(|chunk| chunk.chunk_index);
        let chunk_rows: Vec<_> = manifest.chunks.iter().map(|chunk| chunk.row_count).collect();
        check_total(&manifest, chunk_rows.iter().sum())?;
        let has_gap = manifest.chunks.iter().enumerate().any(|(index, chunk)| chunk.chunk_index != index);
        if has_gap || manifest.total_row_count.is_none() && manifest.total_chunk_count > Some(chunk_rows.len()) {
            return Err(Error::failed("Databricks did not list every chunk of the result"));
        }
        Ok(Self { columns: manifest.schema.columns, chunk_rows, id })
    }
}

fn refuse_truncated(manifest: &Manifest) -> Result<()> {
    if manifest.truncated {
        return Err(Error::failed(
            "Databricks truncated the result, as it does above 100 GiB: copy the table in parts with --where",
        ));
    }
    Ok(())
}

fn check_total(manifest: &Manifest, rows: u64) -> Result<()> {
    match manifest.total_row_count {
        Some(total) if total != rows => {
            Err(Error::failed(format!("Databricks counted {total} rows in the result, but its chunks have {rows}")))
        }
        _ => Ok(()),
    }
}
