//! The encoding in which the stream's values come.
//!
//! A value that the server cannot convert to UTF-8 would end the stream for every table, at the same
//! place each time. So where that can happen, values come as they are stored, and are converted later.

use std::collections::HashMap;

use lakeferry_common::Result;

use crate::log::control::Control;
use crate::log::message::SentColumn;
use crate::log::names::Names;
use crate::log::server::Server;
use crate::wire::{Patience, Reply, Statement};

pub enum Encoding {
    Utf8,
    /// The database declares none, so its values are taken for UTF-8 and checked as such.
    Undeclared,
    Stored(String),
}

/// Values that are not ASCII, with their form in UTF-8.
pub type Converted = HashMap<Vec<u8>, Vec<u8>>;

impl Encoding {
    pub fn of(server: &Server, names: &Names) -> Self {
        match &*server.encoding {
            "SQL_ASCII" => Self::Undeclared,
            // The command that starts the stream is in its encoding too.
            stored if !matches!(stored, "UTF8" | "LATIN1") && names.publication.is_ascii() => {
                Self::Stored(stored.into())
            }
            _ => Self::Utf8,
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Utf8 => "UTF8",
            Self::Undeclared => "SQL_ASCII",
            Self::Stored(name) => name,
        }
    }

    pub fn needs_converting(&self) -> bool {
        matches!(self, Self::Stored(_))
    }

    pub fn convert(&self, mut values: Vec<&[u8]>, control: &mut Control, patience: Patience<'_>) -> Result<Converted> {
        values.retain(|value| self.needs_converting() && !value.is_ascii());
        values.sort_unstable();
        values.dedup();
        let mut converted = Converted::new();
        if values.is_empty() {
            return Ok(converted);
        }
        let hex = |value: &&[u8]| {
            value
                .iter()
                .flat_map(|byte| [byte >> 4, byte & 15])
                .filter_map(|digit| char::from_digit(digit.into(), 16))
                .collect()
        };
        let query = "SELECT convert_from(decode(value, 'hex'), $2)
                     FROM unnest(string_to_array($1, ',')) WITH ORDINALITY AS stored (value, place) ORDER BY place";
        let query =
            Statement::new(query).bind(values.iter().map(hex).collect::<Vec<String>>().join(",")).bind(self.name());
        let mut stored = values.iter();
        control.read(vec![query.routine()], patience, |_, reply| {
            if let Reply::Row(mut row) = reply {
                converted.extend(stored.next().map(|stored| stored.to_vec()).zip(row.value()?.map(Vec::from)));
            }
            Ok(())
        })?;
        Ok(converted)
    }

    pub fn convert_names(
        &self,
        columns: &mut [SentColumn],
        control: &mut Control,
        patience: Patience<'_>,
    ) -> Result<()> {
        let converted = self.convert(columns.iter().map(|column| &column.name[..]).collect(), control, patience)?;
        for column in columns {
            if let Some(name) = converted.get(&column.name) {
                column.name.clone_from(name);
            }
        }
        Ok(())
    }
}
