//! The work of one commit, which can outlast a lost race if the winner's files do not bear on it.

use std::collections::HashSet;

use lakeferry_common::target::Change;
use lakeferry_common::{Error, Result};

use crate::edit::{Edit, Editor};
use crate::live_file::LiveFile;
use crate::matching::{self, Sides};
use crate::rows::{FileSet, Shape};

pub struct Draft {
    pub edit: Edit,
    basis: Option<Basis>,
}

struct Basis {
    /// The table's files as it found them, and those of them that the outcome depends on.
    seen: Vec<LiveFile>,
    involved: Vec<LiveFile>,
    /// All that it took from the table's definition.
    rules: (Shape, bool, bool),
}

impl Draft {
    /// `earlier` is the draft that lost its race, if any. Gives `None`, with nothing written, if the table
    /// lacks rows that `change` must find.
    pub fn new(editor: &Editor<'_>, change: Option<Change<'_>>, earlier: Option<Self>) -> Result<Option<Self>> {
        let files = editor.sides.table.files;
        if let Some(Self { edit, basis: Some(basis) }) = earlier
            && basis.still_holds(editor, change)?
        {
            return Ok(Some(Self { edit, basis: Some(Basis { seen: files.to_vec(), ..basis }) }));
        }
        let changes = matching::find(editor.sides, editor.write, change, editor.allowance)?;
        if change.is_some_and(|change| !changes.are_as_expected_by(change)) {
            return Ok(None);
        }
        let edit = editor.apply(&changes)?;
        let involved = changes.involved.iter().map(|file| &files[*file]).chain(&edit.removed).cloned().collect();
        Ok(Some(Self { edit, basis: Some(Basis { seen: files.to_vec(), involved, rules: rules(editor) }) }))
    }

    pub fn for_one_attempt(edit: Edit) -> Self {
        Self { edit, basis: None }
    }

    /// The rows that a table of `before` rows is left with, going by the files, if the counts agree.
    pub fn rows_after(&self, before: u64) -> Result<u64> {
        let Edit { removed, added, counts, .. } = &self.edit;
        let rows = |files: &[LiveFile]| files.iter().map(|file| file.rows).sum::<u64>();
        let after = before + rows(added) - rows(removed);
        if before + counts.inserted != after + counts.deleted {
            return Err(Error::failed(format!(
                "nothing was committed, because the counts differ: {before} rows, plus {} inserted, less {} deleted, \
                 are not the {after} that the files would hold",
                counts.inserted, counts.deleted
            )));
        }
        Ok(after)
    }
}

impl Basis {
    fn still_holds(&self, editor: &Editor<'_>, change: Option<Change<'_>>) -> Result<bool> {
        let table = editor.sides.table;
        let live: HashSet<_> = table.files.iter().map(LiveFile::identity).collect();
        if self.rules != rules(editor) || !self.involved.iter().all(|file| live.contains(&file.identity())) {
            return Ok(false);
        }
        let seen: HashSet<_> = self.seen.iter().map(LiveFile::identity).collect();
        let new: Vec<_> = table.files.iter().filter(|file| !seen.contains(&file.identity())).cloned().collect();
        if new.is_empty() || table.shape.widens() {
            return Ok(new.is_empty());
        }
        let against_new = Sides { table: FileSet { files: &new, ..table }, ..editor.sides };
        Ok(matching::find(against_new, editor.write, change, editor.allowance)?.involved.is_empty())
    }
}

fn rules(editor: &Editor<'_>) -> (Shape, bool, bool) {
    (editor.definition.old_shape.clone(), editor.definition.uses_vectors, editor.definition.has_feed)
}
