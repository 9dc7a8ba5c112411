//! What a job keeps on its shelves beside the target. It is enough to go on from without the
//! coordinator's state.
//!
//! Each cut has a manifest, which is created only if its number is free, so two captures cannot both
//! go on from one cut. A manifest names the cut's changes, and the roster of tables as it was then.

mod manifest;
mod pieces;
mod roster;
mod span;

use std::sync::Arc;

use lakeferry_common::ids::{BatchId, CutNumber};
use lakeferry_common::protocol::Start;
use lakeferry_common::shelf::Shelf;
use lakeferry_common::{Error, Result, json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::manifest::{Manifest, Piece};
pub use self::pieces::{PieceWriter, read_pieces, spans_of};
pub use self::roster::{Entry, Exclusions, LogColumn, Member, Roster};
pub use self::span::Span;

const FORMAT: u32 = 1;

pub const CUTS: &str = "cuts";
pub const POINTS: &str = "points";
/// Copies of which only the difference from their table is applied.
pub const COPIES: &str = "copies";
/// Changes whose rows the target lacked.
pub const MISSING: &str = "missing";

const MANIFEST: &str = "manifest.json";
const ROSTER: &str = "roster.json";
const CHANGES: &str = "changes.arrow";

/// The shelf of cuts.
pub struct Backlog(pub Arc<dyn Shelf>);

/// Where the last capture left off.
#[derive(Serialize, Deserialize)]
pub struct Head {
    pub manifest: Manifest,
    /// `None` if it has been lost.
    pub roster: Option<Roster>,
    pub oldest: Start,
}

impl Backlog {
    pub fn head(&self) -> Result<Option<Head>> {
        let names = self.0.list()?;
        let cuts = || names.iter().filter(|name| name.ends_with(MANIFEST)).filter_map(|name| cut_of(name));
        let Some((first, last)) = cuts().min().zip(cuts().max()) else { return Ok(None) };
        let manifest = |cut| self.manifest(cut)?.ok_or_else(|| Error::passing("the stored cuts are being cleaned up"));
        let (oldest, manifest) = (manifest(first)?.start(), manifest(last)?);
        Ok(Some(Head { roster: self.read(&manifest.roster)?, manifest, oldest }))
    }

    /// `roster` is the manifest's, unless an earlier cut stored it.
    pub fn seal(&self, manifest: &Manifest, roster: Option<&Roster>) -> Result<()> {
        roster.map_or(Ok(()), |roster| self.0.write(&manifest.roster, encode(roster).into()))?;
        let name = manifest_name(manifest.mark.cut);
        match self.0.create(&name, encode(manifest).into())? {
            true => Ok(()),
            false => Err(Error::passing(format!("another reader of the log wrote {}", self.0.locate(&name)))),
        }
    }

    /// Deletes the changes of earlier cuts. The last of those keeps its manifest, which says where the log goes on.
    pub fn trim(&self, keep_from: CutNumber) -> Result<()> {
        let last = CutNumber(keep_from.0.saturating_sub(1));
        let Some(roster) = self.manifest(last)?.map(|manifest| cut_of(&manifest.roster)) else { return Ok(()) };
        self.0.delete(&|name| {
            cut_of(name).is_some_and(|cut| match name {
                _ if name.ends_with(ROSTER) => roster.is_some_and(|roster| cut < roster),
                _ if name.ends_with(MANIFEST) => cut < last,
                _ => cut < keep_from,
            })
        })
    }

    fn manifest(&self, cut: CutNumber) -> Result<Option<Manifest>> {
        self.read(&manifest_name(cut))
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let contents = self.0.read_each(vec![name.to_owned()]).next().transpose()?.flatten();
        contents.map(|contents| self.decode(name, &contents)).transpose()
    }

    fn decode<T: DeserializeOwned>(&self, name: &str, contents: &[u8]) -> Result<T> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let is_known = json::decode::<Versioned>(contents).is_ok_and(|file| file.format == FORMAT);
        json::decode(contents).ok().filter(|_| is_known).ok_or_else(|| {
            Error::failed(format!(
                "{} is damaged, or was written by a newer Lakeferry: upgrade, or delete its folder to have every \
                 table recopied",
                self.0.locate(name)
            ))
        })
    }
}

/// As JSON, with the format's version.
pub fn encode(contents: &impl Serialize) -> Vec<u8> {
    #[derive(Serialize)]
    struct Versioned<T> {
        format: u32,
        #[serde(flatten)]
        contents: T,
    }
    json::encode(&Versioned { format: FORMAT, contents })
}

/// Names sort by their cut.
pub fn numbered(cut: CutNumber, rest: &str) -> String {
    format!("{:020}{rest}", cut.0)
}

pub fn cut_of(name: &str) -> Option<CutNumber> {
    name.get(..20)?.parse().ok().map(CutNumber)
}

fn manifest_name(cut: CutNumber) -> String {
    numbered(cut, &format!("-{MANIFEST}"))
}

pub fn fresh_roster_name(cut: CutNumber) -> String {
    numbered(cut, &format!("-{}-{ROSTER}", BatchId::random()))
}

pub fn fresh_changes_name(cut: CutNumber) -> String {
    numbered(cut, &format!("-{}-{CHANGES}", BatchId::random()))
}
