//! A statement on its way out, and the replies that come back.

use bytes::BytesMut;
use lakeferry_common::{Context, Error, Result};
use postgres_protocol::IsNull;
use postgres_protocol::message::frontend;
use serde::{Deserialize, Serialize};

use super::inbox::Body;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Oid(pub u32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text = 0,
    Binary = 1,
}

#[derive(Clone, Default)]
pub struct Statement {
    pub sql: String,
    /// The text of `$1`, `$2` and so on.
    pub parameters: Vec<String>,
    /// One for each column, or none for all text.
    pub formats: Vec<Format>,
    /// Runs so often that logging it would drown the rest.
    pub is_routine: bool,
}

impl Statement {
    pub fn new(sql: impl Into<String>) -> Self {
        Self { sql: sql.into(), ..Self::default() }
    }

    /// A query whose rows each come back as one JSON object.
    pub fn json(query: &str) -> Self {
        Self::new(format!("SELECT to_json(result) FROM ({query}) result"))
    }

    pub fn bind(mut self, parameter: impl ToString) -> Self {
        self.parameters.push(parameter.to_string());
        self
    }

    pub fn routine(self) -> Self {
        Self { is_routine: true, ..self }
    }

    /// The statement on one line.
    pub fn shown(&self) -> String {
        self.sql.lines().map(str::trim).collect::<Vec<_>>().join(" ")
    }

    /// Uses the unnamed statement and portal, so nothing is left behind in a pooled session.
    pub(super) fn encode(&self, out: &mut BytesMut) -> Result<()> {
        if !self.is_routine {
            tracing::debug!(sql = %self.shown(), "PostgreSQL statement");
        }
        let as_text = |parameter: &String, out: &mut BytesMut| {
            out.extend_from_slice(parameter.as_bytes());
            Ok(IsNull::No)
        };
        let formats = self.formats.iter().map(|format| *format as i16);
        frontend::parse("", &self.sql, [], out).or_failed("encoding a statement")?;
        frontend::bind("", "", [], &self.parameters, as_text, formats, out)
            .map_err(|_| Error::failed("a statement is too large to send"))?;
        frontend::describe(b'P', "", out).and_then(|()| frontend::execute("", 0, out)).or_failed("encoding a statement")
    }
}

pub enum Reply<'a> {
    /// Comes before a statement's rows.
    Columns(Vec<Field>),
    /// The row's values, in order.
    Row(Body<'a>),
}

/// Where a result's column comes from. A domain appears as its base type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    pub table: Oid,
    pub number: i16,
    pub type_oid: Oid,
    pub modifier: i32,
}

/// Reads a RowDescription.
pub(super) fn fields(mut body: Body<'_>) -> Result<Vec<Field>> {
    let count = u16::from_be_bytes(body.fixed()?);
    let field = |_| {
        let _name = body.string()?;
        let table = Oid(u32::from_be_bytes(body.fixed()?));
        let number = i16::from_be_bytes(body.fixed()?);
        let type_oid = Oid(u32::from_be_bytes(body.fixed()?));
        let _size: [u8; 2] = body.fixed()?;
        let modifier = i32::from_be_bytes(body.fixed()?);
        let _format: [u8; 2] = body.fixed()?;
        Ok(Field { table, number, type_oid, modifier })
    };
    (0..count).map(field).collect()
}

impl Reply<'_> {
    /// The row of a statement whose only column is JSON.
    pub fn json<T: serde::de::DeserializeOwned>(self) -> Result<Option<T>> {
        match self {
            Self::Columns(_) => Ok(None),
            Self::Row(mut row) => lakeferry_common::json::decode(row.value()?.unwrap_or(b"null")).map(Some),
        }
    }
}
