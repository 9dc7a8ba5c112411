//! Commits a table's changes, as its owner.

mod columns;
mod commits;
mod copy;
mod intake;
mod missing;
mod net;

use lakeferry_common::job::TableOptions;
use lakeferry_common::protocol::{Event, EventKind, Finding, FollowPosition, Visit};
use lakeferry_common::rows::OnUnfit;
use lakeferry_common::schema::{ColumnType, TableName};
use lakeferry_common::target::{Existing, Origin, Target};
use lakeferry_common::{Error, ErrorKind, Result};

use self::columns::Design;
use self::commits::{Committer, untouched};
pub use self::copy::{fresh_copy_name, reconcile};
use self::intake::Intake;
use super::backlog::{CUTS, Member, Piece, Span};
use crate::planning::past::position_of;
use crate::tasks::TaskContext;

/// Why a table's changes were not applied.
enum Setback {
    /// Only a copy can bring it up to date, for this reason.
    NeedsCopy(String),
    Error(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

fn needs_copy(why: impl ToString) -> Setback {
    Setback::NeedsCopy(why.to_string())
}

const CHANGES_ARE_GONE: &str = "the changes that it lacks are no longer stored";

/// Brings the table up to the end of the span, if it can go on from the log.
pub fn visit(task: &TaskContext, target: &dyn Target, span: &Span, name: &TableName) -> Result<Visit> {
    let _span = tracing::info_span!("changes", table = %name, cut = %span.mark.cut).entered();
    let member = span.roster.1.member(name).ok_or_else(|| Error::passing("its changes are not being captured"))?;
    let options = task.job.options_for(name);
    let table = options.target_name(name);
    let (location, mut events) = (target.locate(&table), Vec::new());
    let existing = target.inspect(&table).map_err(Setback::from);
    let outcome = existing.and_then(|existing| match existing.filter(|it| it.marker.is_some()) {
        None => Ok(Finding::NeedsCopy),
        Some(existing) => {
            Follower { task, target, span, member, options: &options, table }.follow(&existing, &mut events)
        }
    });
    let finding = match outcome {
        Ok(finding) => finding,
        Err(Setback::NeedsCopy(why)) => {
            events.push(Event::new(EventKind::Recopied, format!("recopying it, because {why}")));
            Finding::NeedsCopy
        }
        Err(Setback::Error(error)) if matches!(error.kind, ErrorKind::Failed | ErrorKind::Usage) => {
            Finding::Refused(error)
        }
        Err(Setback::Error(error)) => return Err(error),
    };
    Ok(Visit { location, events, finding })
}

struct Follower<'a> {
    task: &'a TaskContext,
    target: &'a dyn Target,
    span: &'a Span,
    member: &'a Member,
    options: &'a TableOptions,
    table: TableName,
}

impl Follower<'_> {
    fn follow(&self, existing: &Existing, events: &mut Vec<Event>) -> Result<Finding, Setback> {
        let Self { task, target, span, member, options, .. } = *self;
        let position = self.position(existing)?;
        let names: Vec<_> = existing.columns.iter().map(|(name, _)| name.as_str()).collect();
        let ids = position.columns.ids(&names).ok_or_else(|| needs_copy("someone else has changed its columns"))?;
        if position.at > span.mark.position {
            return Ok(Finding::Current {
                position: position.at,
                taken: untouched(Some(existing)),
                renamed_columns: None,
            });
        }
        let pieces = span.pieces(member.stream, position.at).ok_or_else(|| needs_copy(CHANGES_ARE_GONE))?;
        let intake = Intake::new(target.shelf(CUTS)?, pieces, position.at, member);
        let unfit = self.unfit_events(intake.pieces());

        let mut committer = Committer::new(task, target, self.table.clone(), Some(existing));
        let wanted = intake.columns(options, &ids);
        let ids: Vec<_> = ids.into_iter().map(Some).collect();
        let fill = |id, ty: &_| intake.fill(id, ty).map(Some);
        let design = Design::new(&committer, options, wanted, Some((existing, &ids)), fill)?;
        self.check_widening(existing, &design)?;
        let (rows, bytes) = intake.size();
        task.worker.budget.allow_changes(rows, bytes, &task.cancel, |allowance| {
            let at = |at| design.position(member.stream, position.columns.origin, at);
            committer.alter(&design, at(position.at), None, allowance)?;
            events.extend(design.changes.iter().cloned());
            fail::fail_point!("changes-altered", design.differs, |_| Ok(()));
            let rules = design.rules(&member.key, member.is_key_claimed);
            let changes = intake.read(&design, allowance)?;
            let expects_rows = !intake.pieces().any(|piece| piece.guesses);
            if changes.is_empty() && position.settings == design.settings.digest() {
                return Ok(());
            }
            net::Application { design: &design, rules, expects_rows, position: at(span.mark.position), allowance }
                .commit(&mut committer, &changes, events)
        })?;
        events.extend(unfit);
        let renamed_columns = Some(design.renamed_columns);
        Ok(Finding::Current { position: span.mark.position, taken: committer.finish(), renamed_columns })
    }

    /// Its position, if the captured changes go on from there.
    fn position(&self, existing: &Existing) -> Result<FollowPosition, Setback> {
        let Member { stream, why, followed, .. } = self.member;
        match position_of(existing) {
            None => {
                Err(needs_copy("it has no place in the log: it was restored, overwritten or copied in another mode"))
            }
            Some(position) if position.stream != *stream => Err(needs_copy(why)),
            Some(position) if position.at < followed.since => Err(needs_copy(&followed.why)),
            Some(position) => Ok(position),
        }
    }

    /// Stored values that become text must read as the source's own text of them does.
    fn check_widening(&self, existing: &Existing, design: &Design) -> Result<(), Setback> {
        for (source, (column, origin)) in self.member.columns.iter().map(|it| &it.column).zip(&design.columns) {
            let (Origin::Column(old), ColumnType::Text) = (origin, &column.ty) else { continue };
            let old = existing.columns.iter().find(|(name, _)| name == old).and_then(|(_, ty)| ty.as_ref());
            if old.is_some_and(|old| !self.member.widens_exactly(&source.name, old)) {
                return Err(needs_copy(format!("only the source can give \"{}\" as text", source.name)));
            }
        }
        Ok(())
    }

    /// Of values that were replaced. The design tells of columns that were widened.
    fn unfit_events<'a>(&self, pieces: impl Iterator<Item = &'a Piece>) -> Vec<Event> {
        let verb = match self.options.on_unfit {
            Some(OnUnfit::Clamp) => "clamped",
            Some(OnUnfit::Null) => "set to NULL",
            _ => return Vec::new(),
        };
        let events = pieces.flat_map(|piece| &piece.unfit).map(|(id, unfit)| Event {
            column: self.member.columns.iter().find(|column| column.id == *id).map(|it| it.column.name.clone()),
            count: Some(unfit.count),
            ..Event::new(EventKind::Replaced, format!("values were {verb}, the first because {}", unfit.first))
        });
        events.collect()
    }
}
