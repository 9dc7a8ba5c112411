//! The stored changes of some tables, over a run of cuts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use lakeferry_common::ids::{CutNumber, LogPosition, StreamId};
use lakeferry_common::protocol::Mark;
use lakeferry_common::schema::TableName;
use lakeferry_common::{Cancel, Error, Result};

use super::{Backlog, Manifest, Piece, Roster, manifest_name};

pub struct Span {
    /// The end of its last cut.
    pub mark: Mark,
    /// As it was then, with the name of its file.
    pub roster: (String, Arc<Roster>),
    /// Of its first cut.
    earlier: BTreeMap<StreamId, LogPosition>,
    pieces: HashMap<StreamId, Vec<Piece>>,
}

impl Backlog {
    /// It starts after the last cut that is gone, if that is later than `from`. `known` may spare it a read.
    pub fn span<'a>(
        &self,
        (from, through): (CutNumber, CutNumber),
        tables: impl Iterator<Item = &'a TableName>,
        known: Option<(String, Arc<Roster>)>,
        cancel: &Cancel,
    ) -> Result<Span> {
        let gone =
            |name: &str| Error::failed(format!("{} is gone: `lakeferry job resync` recopies", self.0.locate(name)));
        let last = self.manifest(through)?.ok_or_else(|| gone(&manifest_name(through)))?;
        let roster = match known.filter(|(name, _)| *name == last.roster) {
            Some(known) => known,
            None => (last.roster.clone(), Arc::new(self.read(&last.roster)?.ok_or_else(|| gone(&last.roster))?)),
        };
        let streams = tables.filter_map(|name| roster.1.member(name)).map(|member| (member.stream, Vec::new()));
        let (mut pieces, mut earlier, mark) = (HashMap::from_iter(streams), None, last.mark.clone());

        let names: Vec<_> = (from.0..through.0).map(|cut| manifest_name(CutNumber(cut))).collect();
        let manifests = self.0.read_each(names.clone()).zip(&names);
        let manifests = manifests.map(|(contents, name)| contents?.map(|it| self.decode(name, &it)).transpose());
        for manifest in manifests.chain([Ok(Some(last))]) {
            cancel.check()?;
            let Some(Manifest { earlier: before, pieces: own, .. }) = manifest? else {
                earlier = None;
                pieces.values_mut().for_each(Vec::clear);
                continue;
            };
            earlier.get_or_insert(before);
            for (stream, own) in own {
                pieces.entry(stream).and_modify(|pieces: &mut Vec<_>| pieces.extend(own));
            }
        }
        Ok(Span { mark, roster, earlier: earlier.unwrap_or_default(), pieces })
    }
}

impl Span {
    /// `None` if a table at that position needs earlier ones too.
    pub fn pieces(&self, stream: StreamId, table_at: LogPosition) -> Option<&[Piece]> {
        let is_enough = self.earlier.get(&stream).is_none_or(|last| *last < table_at);
        self.pieces.get(&stream).map(Vec::as_slice).filter(|_| is_enough)
    }
}
