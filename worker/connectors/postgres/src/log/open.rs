//! Becomes the only reader of a job's slot, and finds out where it can read from.

use lakeferry_common::ids::LogPosition;
use lakeferry_common::log::{LogOptions, Resume};
use lakeferry_common::source::SourceConfig;
use lakeferry_common::{Cancel, Error, Result};

use super::changes::Encoding;
use super::control::Control;
use super::names::Names;
use super::origin::Origin;
use super::position;
use super::publication::Publication;
use super::reader::{Link, Reader};
use super::sender::Sender;
use super::slot::{self, Slot};
use super::tables::Tables;
use crate::wire::{Feed, Patience};

pub fn open(config: &SourceConfig, options: &LogOptions, from: Option<Resume>, cancel: &Cancel) -> Result<Reader> {
    let patience = Patience::until(cancel);
    let mut control = Control::connect(&config.location, cancel)?;
    let names = Names::new(options, &control.server);
    let slot = Slot::find(&mut control, &names.slot, patience)?;
    let publication = Publication::find(&mut control, &names, patience)?;
    let will_copy = from.is_none() && config.replica.is_none();
    let problems = control.server.problems(&names, slot.as_ref(), publication.as_ref(), will_copy);
    if !problems.is_empty() {
        return Err(Error::failed(problems.join("\n")));
    }

    let mut sender = Sender::connect(&control, options.run, cancel)?;
    let check = |from: &Resume| Origin::check(&from.bookmark, &mut control, &mut sender, patience);
    let earlier = from.as_ref().map(check).transpose()?;
    loop {
        slot::evict(&mut control, &names, options.run, Some(sender.backend), patience)?;
        if sender.try_lock(names.lock, patience)? {
            break;
        }
    }

    // The last holder may have changed either.
    let slot = Slot::find(&mut control, &names.slot, patience)?;
    let publication = Publication::find(&mut control, &names, patience)?;
    let resumed = from.as_ref().zip(earlier.as_ref());
    let loss = resumed.and_then(|(from, origin)| loss(from, origin, slot.as_ref(), publication.as_ref()));
    let from = from.filter(|_| loss.is_none());
    let mut origin = Origin {
        system: sender.system.clone(),
        database: control.server.database_oid,
        timeline: sender.timeline,
        transaction: earlier.map_or(0, |earlier| earlier.transaction),
        publication: String::new(),
    };

    let (backend, encoding) = (sender.backend, Encoding::of(&control.server, &names));
    let bookmark = from.as_ref().map(|from| from.bookmark.position);
    let (feed, publication, position) = match start(&mut control, sender, &names, bookmark, &encoding, patience) {
        Err(error) if bookmark.is_none() => {
            let brief = Patience::brief();
            let undone = slot::evict(&mut control, &names, options.run, None, brief)
                .and_then(|()| remove_own(&mut control, &names, brief));
            if let Err(error) = undone {
                tracing::warn!(%error, slot = names.slot, "could not remove the job's slot and publication");
            }
            return Err(error);
        }
        started => started?,
    };
    origin.publication.clone_from(&publication.version);
    let remembered = from.map(|from| from.tables).unwrap_or_default();
    let tables = Tables::new(names.clone(), publication, remembered, loss, slot.as_ref());
    Ok(Reader::new(Link { feed, control, names, backend, encoding }, origin, tables, position, options))
}

/// Why the log since the bookmark cannot be had.
fn loss(
    from: &Resume,
    origin: &Origin,
    slot: Option<&Slot>,
    publication: Option<&Publication>,
) -> Option<&'static str> {
    Some(match (slot, publication) {
        (None, _) => "the replication slot was missing",
        (Some(slot), _) if slot.is_lost => "the replication slot was invalidated, and its log is lost",
        (Some(slot), _) if slot.confirmed.is_none_or(|confirmed| confirmed > from.bookmark.position) => {
            "the replication slot had moved past the job's position"
        }
        (_, None) => "the publication was dropped",
        (_, Some(publication)) if publication.version != origin.publication => {
            "the publication was altered or replaced"
        }
        _ => return None,
    })
}

fn start(
    control: &mut Control,
    mut sender: Sender,
    names: &Names,
    bookmark: Option<LogPosition>,
    encoding: &Encoding,
    patience: Patience<'_>,
) -> Result<(Feed, Publication, LogPosition)> {
    let position = bookmark.map_or_else(|| start_afresh(control, &mut sender, names, patience), Ok)?;
    let publication = Publication::find(control, names, patience)?;
    let publication = publication.ok_or_else(|| Error::passing("the publication was dropped"))?;
    Ok((sender.stream(names, position, encoding.name(), patience)?, publication, position))
}

/// The server fails on a change from before the publication was made, so reading starts after all of those.
fn start_afresh(
    control: &mut Control,
    sender: &mut Sender,
    names: &Names,
    patience: Patience<'_>,
) -> Result<LogPosition> {
    remove_own(control, names, patience)?;
    if names.owns_publication {
        Publication::create(control, &names.publication, patience)?;
    }
    position::outlast_writers(control, patience)?;
    if names.owns_slot { Ok(sender.create_slot(&names.slot, patience)?) } else { position::end(control, patience) }
}

pub fn remove_own(control: &mut Control, names: &Names, patience: Patience<'_>) -> Result<()> {
    if names.owns_slot {
        slot::remove(control, &names.slot, patience)?;
    }
    if names.owns_publication {
        Publication::remove(control, &names.publication, patience)?;
    }
    Ok(())
}
