//! Builds Arrow batches from a source's values, with no allocation per row or value, and applies
//! the rules for values that do not fit.

mod column;
mod number;
#[cfg(test)]
mod tests;
mod time;
mod value;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow::util::display::array_value_to_string;
use serde::{Deserialize, Serialize};

use self::column::ColumnBuffer;
pub use self::time::parse_instant;
pub use self::value::{Unfit, Value};
use crate::schema::{Column, arrow_schema};
use crate::{Context, Error, Result};

/// What to do with a value that its column cannot hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnUnfit {
    /// Make the column text, which holds every value exactly
    #[default]
    Widen,
    /// Fail the table, naming the column and the row
    Stop,
    /// Store NULL and count it
    Null,
    /// Store the end of the column's range (NULL if the value is past neither end) and count it
    Clamp,
}

#[derive(Clone, Copy, Debug)]
pub struct RowRules {
    pub on_unfit: OnUnfit,
    pub show_values: bool,
    pub batch_bytes: usize,
}

/// The unfit values of one column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfitColumn {
    pub column: usize,
    pub count: u64,
    /// A sentence about the first of them, naming its row.
    pub first: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RowTally {
    pub rows: u64,
    /// Under `Widen`, any entry means that the batches stopped short and must be thrown away.
    pub unfit: Vec<UnfitColumn>,
}

/// A column's first unfit value, until its batch is built and the row's key can be read.
struct Unnamed {
    column: usize,
    row: usize,
    why: Unfit,
    text: String,
}

/// A source pushes one value for each column, then calls [`Rows::end_row`].
pub struct Rows<'a> {
    buffers: Vec<ColumnBuffer>,
    columns: &'a [Column],
    key: &'a [String],
    schema: SchemaRef,
    rules: RowRules,
    emit: &'a mut dyn FnMut(RecordBatch) -> Result<()>,
    batch_rows: usize,
    batch_bytes: usize,
    unfit_counts: Vec<u64>,
    unnamed: Vec<Unnamed>,
    tally: RowTally,
    is_idle: &'a dyn Fn(usize, usize) -> bool,
}

impl<'a> Rows<'a> {
    /// What a value takes in a batch beyond its size at the source, even when it is NULL.
    const VALUE_BYTES: usize = 4;
    const MOST_SHOWN_CHARS: usize = 80;

    pub fn new(
        columns: &'a [Column],
        key: &'a [String],
        rules: RowRules,
        emit: &'a mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Self {
        Self {
            buffers: columns.iter().map(|column| ColumnBuffer::new(&column.ty)).collect(),
            columns,
            key,
            schema: arrow_schema(columns),
            rules,
            emit,
            batch_rows: 0,
            batch_bytes: 0,
            unfit_counts: vec![0; columns.len()],
            unnamed: Vec::new(),
            tally: RowTally::default(),
            is_idle: &|_, _| false,
        }
    }

    /// The caller will throw away the values at these rows and columns, so they need not fit.
    pub fn ignoring(self, is_idle: &'a dyn Fn(usize, usize) -> bool) -> Self {
        Self { is_idle, ..self }
    }

    #[inline(always)]
    pub fn push(&mut self, column: usize, value: Value<'_>) {
        if let Err(why) = self.buffers[column].push(value) {
            self.push_unfit(column, why, value);
        }
    }

    /// Adds an element to a list column's value, which [`Rows::end_list`] then closes.
    #[inline]
    pub fn push_element(&mut self, column: usize, value: Value<'_>) {
        if let Err(why) = self.buffers[column].elements().push(value) {
            self.note_unfit(column, why, value);
            substitute(self.buffers[column].elements(), why, self.rules.on_unfit);
        }
    }

    #[inline]
    pub fn end_list(&mut self, column: usize) {
        self.buffers[column].end_list();
    }

    /// Takes the place of `push` for a value that the source can tell does not fit.
    #[cold]
    pub fn push_unfit(&mut self, column: usize, why: Unfit, value: Value<'_>) {
        self.note_unfit(column, why, value);
        substitute(&mut self.buffers[column], why, self.rules.on_unfit);
    }

    /// `bytes` is about the row's size. Hands on a batch when enough has gathered, which may block.
    #[inline]
    pub fn end_row(&mut self, bytes: usize) -> Result<()> {
        self.batch_rows += 1;
        self.batch_bytes += bytes + self.buffers.len() * Self::VALUE_BYTES;
        if self.batch_bytes >= self.rules.batch_bytes { self.flush() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<RowTally> {
        self.flush()?;
        for unfit in &mut self.tally.unfit {
            unfit.count = self.unfit_counts[unfit.column];
        }
        Ok(self.tally)
    }

    #[cold]
    fn note_unfit(&mut self, column: usize, why: Unfit, value: Value<'_>) {
        if (self.is_idle)(self.tally.rows as usize + self.batch_rows, column) {
            return;
        }
        self.unfit_counts[column] += 1;
        if self.unfit_counts[column] == 1 {
            let text = shorten(&value.to_string());
            self.unnamed.push(Unnamed { column, row: self.batch_rows, why, text });
        }
    }

    fn flush(&mut self) -> Result<()> {
        if self.batch_rows == 0 {
            return Ok(());
        }
        let arrays = self.buffers.iter_mut().zip(self.columns).map(|(buffer, column)| {
            buffer.take().map_err(|error| match error {
                ArrowError::OffsetOverflowError(_) => format!("a value in column \"{}\" is near 2 GiB", column.name),
                _ => format!(
                    "column \"{}\" holds text that is not valid UTF-8: correct it at the source, or leave it out with \
                     --exclude-columns",
                    column.name
                ),
            })
        });
        let arrays = arrays.collect::<Result<Vec<_>, _>>().map_err(Error::failed)?;
        for unnamed in std::mem::take(&mut self.unnamed) {
            let first = self.describe(&unnamed, &arrays);
            if self.rules.on_unfit == OnUnfit::Stop {
                return Err(Error::failed(format!("{first}. Correct it, or use --on-unfit widen, null or clamp")));
            }
            self.tally.unfit.push(UnfitColumn { column: unnamed.column, count: 0, first });
        }
        // A table can have rows but no columns.
        let options = RecordBatchOptions::new().with_row_count(Some(self.batch_rows));
        self.tally.rows += self.batch_rows as u64;
        (self.batch_rows, self.batch_bytes) = (0, 0);
        // Reading on finds every column that needs widening, so the table restarts once, not once for each.
        if self.rules.on_unfit == OnUnfit::Widen && !self.tally.unfit.is_empty() {
            return Ok(());
        }
        (self.emit)(
            RecordBatch::try_new_with_options(self.schema.clone(), arrays, &options).or_failed("building a batch")?,
        )
    }

    fn describe(&self, unfit: &Unnamed, arrays: &[ArrayRef]) -> String {
        let key_part = |name: &String| {
            let index = self.columns.iter().position(|column| column.name == *name)?;
            let text = match index == unfit.column {
                true => unfit.text.clone(),
                false => shorten(&array_value_to_string(&arrays[index], unfit.row).ok()?),
            };
            Some(format!("{name}={text}"))
        };
        let row = match self.key.iter().map(key_part).collect::<Option<Vec<_>>>() {
            Some(parts) if !parts.is_empty() => format!("the row with {}", parts.join(", ")),
            _ => format!("row {} of its chunk", self.tally.rows + unfit.row as u64 + 1),
        };
        let shown = if self.rules.show_values { format!(" ({})", unfit.text) } else { String::new() };
        let column = &self.columns[unfit.column];
        format!("the value{shown} of column \"{}\" in {row} {} {}", column.name, unfit.why, column.ty)
    }
}

fn substitute(buffer: &mut ColumnBuffer, why: Unfit, on_unfit: OnUnfit) {
    if on_unfit == OnUnfit::Clamp { buffer.push_clamped(why) } else { buffer.push_null() }
}

fn shorten(text: &str) -> String {
    match text.char_indices().nth(Rows::MOST_SHOWN_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
