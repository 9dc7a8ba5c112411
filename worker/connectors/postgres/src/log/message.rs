//! The messages of `pgoutput`, protocol 1.

use lakeferry_common::ids::LogPosition;
use lakeferry_common::{Error, Result};

use super::position::Xid;
use crate::decode::EPOCH_MICROS;
use crate::wire::{Body, Oid, malformed};

pub enum Message<'a> {
    Begin(Transaction),
    Commit {
        end: LogPosition,
    },
    /// Comes before a relation's first change, and again once its definition may have changed.
    Relation(Oid, Vec<SentColumn>),
    Change(Oid, Change<'a>),
    Truncate(Vec<Oid>),
    /// A type's name, or where a transaction was replicated from.
    Remark,
}

#[derive(Clone, Copy)]
pub struct Transaction {
    /// Where its commit record begins.
    pub position: LogPosition,
    /// In microseconds since 1970.
    pub time: i64,
    pub xid: Xid,
}

pub struct SentColumn {
    pub name: Vec<u8>,
    pub type_oid: Oid,
    pub is_identity: bool,
}

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Insert(&'a [u8]),
    Update(Option<OldImage<'a>>, &'a [u8]),
    Delete(OldImage<'a>),
}

#[derive(Clone, Copy)]
pub struct OldImage<'a> {
    pub tuple: &'a [u8],
    /// Otherwise it is NULL outside the key.
    pub is_whole: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    Null,
    /// A value that is stored out of line, and that the update left alone.
    Unchanged,
    Text(&'a [u8]),
}

impl<'a> Message<'a> {
    /// A new image is taken apart only when it is decoded.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut body = Body(bytes);
        let [tag] = body.fixed()?;
        Ok(match tag {
            b'B' => Self::Begin(Transaction {
                position: LogPosition(u64::from_be_bytes(body.fixed()?)),
                time: i64::from_be_bytes(body.fixed()?).saturating_add(EPOCH_MICROS),
                xid: Xid(u32::from_be_bytes(body.fixed()?)),
            }),
            b'C' => {
                let _flags_and_start: [u8; 9] = body.fixed()?;
                Self::Commit { end: LogPosition(u64::from_be_bytes(body.fixed()?)) }
            }
            b'I' | b'U' | b'D' => {
                let relation = oid(&mut body)?;
                let old = match body.0 {
                    [kind @ (b'K' | b'O'), rest @ ..] => {
                        body.0 = rest;
                        Some(OldImage { tuple: split_tuple(&mut body)?, is_whole: *kind == b'O' })
                    }
                    _ => None,
                };
                let change = match (tag, old, body.0) {
                    (b'I', None, [b'N', new @ ..]) => Change::Insert(new),
                    (b'U', _, [b'N', new @ ..]) => Change::Update(old, new),
                    (b'D', Some(old), []) => Change::Delete(old),
                    _ => return Err(malformed()),
                };
                Self::Change(relation, change)
            }
            b'R' => Self::Relation(oid(&mut body)?, columns(body)?),
            b'T' => {
                let count = u32::from_be_bytes(body.fixed()?);
                let _options: [u8; 1] = body.fixed()?;
                Self::Truncate((0..count).map(|_| oid(&mut body)).collect::<Result<_>>()?)
            }
            b'Y' | b'O' => Self::Remark,
            _ => return Err(Error::failed(format!("the log has a message of an unknown type, {tag:#04x}"))),
        })
    }
}

fn oid(body: &mut Body<'_>) -> Result<Oid> {
    Ok(Oid(u32::from_be_bytes(body.fixed()?)))
}

fn columns(mut body: Body<'_>) -> Result<Vec<SentColumn>> {
    let (_schema, _table, _identity) = (body.string()?, body.string()?, body.fixed::<1>()?);
    let count = u16::from_be_bytes(body.fixed()?);
    let column = |_| {
        let [flags] = body.fixed()?;
        let column = SentColumn { name: body.string()?.into(), type_oid: oid(&mut body)?, is_identity: flags & 1 != 0 };
        let _modifier: [u8; 4] = body.fixed()?;
        Ok(column)
    };
    (0..count).map(column).collect()
}

fn split_tuple<'a>(body: &mut Body<'a>) -> Result<&'a [u8]> {
    let start = body.0;
    for _ in 0..u16::from_be_bytes(body.fixed()?) {
        Cell::parse(body)?;
    }
    Ok(&start[..start.len() - body.0.len()])
}

impl<'a> Cell<'a> {
    /// A tuple is a count of two bytes, and as many of these.
    #[inline(always)]
    pub fn parse(body: &mut Body<'a>) -> Result<Self> {
        match body.fixed()? {
            [b't'] => Ok(Self::Text(body.value()?.ok_or_else(malformed)?)),
            [b'n'] => Ok(Self::Null),
            [b'u'] => Ok(Self::Unchanged),
            _ => Err(malformed()),
        }
    }

    #[inline(always)]
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Self::Text(text) => Some(text),
            Self::Null | Self::Unchanged => None,
        }
    }

    pub fn of(text: Option<&'a [u8]>) -> Self {
        text.map_or(Self::Null, Self::Text)
    }
}
