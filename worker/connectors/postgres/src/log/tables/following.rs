//! One table whose changes are being read.

use std::collections::BTreeSet;

use lakeferry_common::Result;
use lakeferry_common::ids::LogPosition;
use lakeferry_common::json::Opaque;
use lakeferry_common::log::Followed;
use lakeferry_common::source::SourceTable;
use serde::{Deserialize, Serialize};

use super::Context;
use super::layout::Layout;
use super::publish::Described;
use super::shape::{Attribute, Shape};
use super::survey::Watched;
use crate::log::changes::{Fill, Piece, Undecoded, is_accepted};
use crate::log::message::{Change, SentColumn, Transaction};
use crate::log::position;
use crate::table::{Detail, WireType};
use crate::wire::{Oid, malformed};

pub struct Following {
    pub definition: Definition,
    /// Changes that the sink does not have yet.
    pub piece: Piece,
}

/// The columns of its three parts are the same, in the same order.
pub struct Definition {
    pub followed: Followed,
    pub memory: Memory,
    pub detail: Detail,
}

#[derive(Serialize, Deserialize)]
pub struct Memory {
    pub shape: Shape,
    /// Earlier shapes that the log still has to get past, each with a position by which it was gone.
    earlier: Vec<(LogPosition, Shape)>,
    watched: Watched,
}

impl Memory {
    /// The places of columns with a label or a type that an earlier shape lacks.
    fn with_new_marks(&self) -> Vec<usize> {
        let is_new = |column: &Attribute| {
            let differs = |(_, old): &(_, Shape)| old.column(column.number).is_none_or(|was| was.marks != column.marks);
            !column.marks.is_empty() && self.earlier.iter().any(differs)
        };
        self.shape.columns.iter().enumerate().filter(|(_, column)| is_new(column)).map(|(place, _)| place).collect()
    }
}

impl Definition {
    fn new(table: SourceTable, memory: Memory, since: LogPosition, why: String) -> Result<Self> {
        let (shape, detail): (_, Detail) = (&memory.shape, table.detail.get()?);
        if !shape.columns.iter().map(|column| &column.number).eq(&detail.relation.numbers) {
            return Err(malformed());
        }
        let has_own_text = |ty: WireType| ty.money_scale.is_some() || ty.delimiter.is_some_and(|it| it != b',');
        let with_own_text = table.columns.iter().zip(&detail.columns).filter(|(_, detail)| has_own_text(detail.ty));
        let followed = Followed {
            key: shape.key.iter().filter_map(|number| Some(shape.column(*number)?.name.clone())).collect(),
            has_whole_rows: shape.is_full && memory.earlier.iter().all(|(_, earlier)| earlier.is_full),
            with_own_text: with_own_text.map(|(column, _)| column.name.clone()).collect(),
            table,
            since,
            why,
            memory: Opaque::new(&memory),
        };
        Ok(Self { followed, memory, detail })
    }
}

impl Following {
    pub fn resume(followed: Followed) -> Result<Self> {
        let definition = Definition::new(followed.table, followed.memory.get()?, followed.since, followed.why)?;
        Ok(Self { definition, piece: Piece::default() })
    }

    /// `now` is a position from after the table was described.
    pub fn begin(
        new: Described,
        watched: &Watched,
        now: LogPosition,
        why: &str,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        let memory = Memory { shape: new.shape, earlier: Vec::new(), watched: watched.clone() };
        let mut following =
            Self { definition: Definition::new(new.table, memory, now, why.into())?, piece: Piece::default() };
        following.tell(context)?;
        Ok(following)
    }

    /// What is held back is kept, since it is decoded by column number.
    pub fn redefine(
        self,
        mut new: Described,
        watched: &Watched,
        now: LogPosition,
        context: &mut Context<'_>,
    ) -> Result<Self> {
        if let Some(why) = new.gap.take() {
            return Self::begin(new, watched, now, &why, context);
        }
        let Definition { followed, memory: Memory { shape: old, mut earlier, .. }, .. } = self.definition;
        let highest_number = old.highest_number();
        if old.columns != new.shape.columns
            || old.dropped != new.shape.dropped
            || old.is_full != new.shape.is_full
            || !old.members.keys().eq(new.shape.members.keys())
        {
            earlier.push((now, old));
        }
        let memory = Memory { shape: new.shape, earlier, watched: watched.clone() };
        let definition = Definition::new(new.table, memory, followed.since, followed.why)?;
        let mut following = Self { definition, piece: self.piece };
        following.tell(context)?;
        let definition = &following.definition;
        if definition.memory.shape.columns.iter().any(|column| column.number > highest_number) {
            context.sink.take(&definition.followed.table.name, &mut Fill { definition, highest_number })?;
        }
        Ok(following)
    }

    pub fn recopy(&mut self, why: &str, context: &mut Context<'_>) -> Result<()> {
        let now = position::end(context.control, context.patience)?;
        let Definition { followed, memory, .. } = &self.definition;
        let same = Described { table: followed.table.clone(), shape: memory.shape.clone(), gap: None };
        *self = Self::begin(same, &memory.watched, now, why, context)?;
        Ok(())
    }

    pub fn forget_before(&mut self, position: LogPosition, context: &mut Context<'_>) -> Result<()> {
        let Definition { followed, memory, .. } = &self.definition;
        let passed = memory.earlier.partition_point(|(gone_by, _)| *gone_by <= position);
        if passed == 0 {
            return Ok(());
        }
        let earlier = memory.earlier[passed..].to_vec();
        let memory = Memory { shape: memory.shape.clone(), earlier, watched: memory.watched.clone() };
        self.definition = Definition::new(followed.table.clone(), memory, followed.since, followed.why.clone())?;
        self.tell(context)
    }

    /// The sink stores what it is told, so this first forgets the fills of columns that are not copied.
    pub fn tell(&mut self, context: &mut Context<'_>) -> Result<()> {
        let Definition { followed, memory, detail } = &mut self.definition;
        let shapes = memory.earlier.iter_mut().map(|(_, shape)| shape).chain([&mut memory.shape]);
        let filled: Vec<_> = shapes.flat_map(|shape| &mut shape.columns).filter(|it| it.fill.is_some()).collect();
        if !filled.is_empty() {
            let copied = context.sink.copied(&followed.table);
            let columns = followed.table.columns.iter().zip(&detail.relation.numbers);
            let kept = columns.filter(|(column, _)| copied.iter().any(|it| it.name == column.name));
            let kept: BTreeSet<_> = kept.map(|(_, number)| *number).collect();
            filled.into_iter().filter(|column| !kept.contains(&column.number)).for_each(|column| column.fill = None);
            followed.memory = Opaque::new(&*memory);
        }
        context.sink.define(&followed.table.name, Ok(followed.clone()))
    }

    pub fn hand_over(&mut self, context: &mut Context<'_>) -> Result<()> {
        if self.piece.bytes() == 0 {
            return Ok(());
        }
        let (definition, piece) = (&self.definition, std::mem::take(&mut self.piece));
        let Context { control, encoding, sink, patience } = context;
        let mut changes =
            Undecoded { definition, piece, control, encoding, patience: *patience, stand_ins: Default::default() };
        for place in definition.memory.with_new_marks() {
            if !is_accepted(&mut changes, place)? {
                let name = &definition.memory.shape.columns[place].name;
                return self.recopy(&format!("column \"{name}\" has a type whose labels or fields changed"), context);
            }
        }
        sink.take(&definition.followed.table.name, &mut changes)
    }

    #[inline]
    pub fn since(&self) -> LogPosition {
        self.definition.followed.since
    }

    pub fn watched(&self) -> &Watched {
        &self.definition.memory.watched
    }

    pub fn layout(&self, relation: Oid, sent: &[SentColumn], transaction: Transaction) -> Option<Layout> {
        let Memory { shape, earlier, .. } = &self.definition.memory;
        let old = earlier.iter().find(|(gone_by, _)| transaction.position < *gone_by).map_or(shape, |(_, old)| old);
        Layout::new(relation, sent, old, shape, transaction.xid, self.since())
    }

    /// Whether the change names its row as the definition promises.
    #[inline]
    pub fn can_apply(&self, change: Change<'_>, layout: &Layout) -> bool {
        match change {
            Change::Insert(_) => true,
            Change::Update(Some(old), _) | Change::Delete(old) if old.is_whole || layout.has_whole_images => true,
            _ => layout.names_key && !self.definition.followed.has_whole_rows,
        }
    }

    pub fn is_all_of(&self, relations: &BTreeSet<Oid>) -> bool {
        let shape = &self.definition.memory.shape;
        relations.contains(&shape.oid) || shape.leaves().all(|(leaf, _)| relations.contains(leaf))
    }
}
