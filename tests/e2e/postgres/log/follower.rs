//! Uses a log as the worker does: reads, copies what must be copied, and releases.

use std::sync::Arc;

use lakeferry_common::ids::{Digest, LogPosition, RunId};
use lakeferry_common::log::{Bookmark, LogOptions, LogReader, LogSource, Resume};
use lakeferry_common::schema::TableName;
use lakeferry_common::source::{Resolve, Scan, Snapshot, Source, SourceConfig};
use lakeferry_common::{Cancel, Error, Result, json};

use super::model::{Model, Row, Sink, rows_of};

pub struct Follower {
    pub options: LogOptions,
    pub model: Model,
    pub reader: Option<Box<dyn LogReader>>,
    pub bookmark: Option<Bookmark>,
    pub source: Arc<dyn Source>,
    /// Why each table was last copied.
    pub whys: Vec<String>,
}

impl Follower {
    pub fn new(url: &str) -> Self {
        Self::with_replica(url, None)
    }

    pub fn with_replica(url: &str, replica: Option<&str>) -> Self {
        let resolve = |url: &str| -> Resolve {
            let url = url.to_owned();
            Arc::new(move || Ok(url.clone()))
        };
        let config =
            SourceConfig { location: resolve(url), replica: replica.map(resolve), max_connections: 1, parallel: 1 };
        let options = LogOptions {
            job: "Test job".parse().unwrap(),
            target: Digest(1),
            run: RunId::random(),
            slot: None,
            publication: None,
            batch_bytes: 1 << 20,
            memory: 1 << 24,
        };
        let source = lakeferry_postgres::open(config).unwrap();
        Self { options, model: Model::default(), reader: None, bookmark: None, source, whys: Vec::new() }
    }

    pub fn log(&self) -> &dyn LogSource {
        self.source.log().unwrap()
    }

    /// From what was last read, by way of its stored form.
    pub fn open(&mut self) -> Result<()> {
        self.reader = None;
        let stored = |(name, table): (&TableName, &super::model::Table)| {
            (name.clone(), json::decode(&json::encode(&table.followed)).unwrap())
        };
        let from = self
            .bookmark
            .clone()
            .map(|bookmark| Resume { bookmark, tables: self.model.tables.iter().map(stored).collect() });
        self.reader = Some(self.log().open(&self.options, from, &Cancel::default())?);
        self.read(LogPosition(0))
    }

    pub fn read(&mut self, until: LogPosition) -> Result<()> {
        let reader = self.reader.as_mut().unwrap();
        let mut sink = Sink { model: &mut self.model, log: self.source.log().unwrap(), until };
        let bookmark = reader.read(&mut sink, &Cancel::default())?;
        for table in self.model.tables.values_mut().filter(|table| table.position >= table.followed.since) {
            table.position = table.position.max(bookmark.position);
        }
        reader.release(bookmark.position)?;
        self.bookmark = Some(bookmark);
        Ok(())
    }

    pub fn read_to_end(&mut self) -> Result<()> {
        if self.reader.is_none() {
            self.open()?;
        }
        let end = self.reader.as_mut().unwrap().end(&Cancel::default())?;
        self.read(end)
    }

    /// Copies the tables that need it, and gives their names.
    pub fn copy(&mut self) -> Vec<String> {
        let behind = self.model.tables.iter().filter(|(_, table)| table.position < table.followed.since);
        let behind: Vec<_> = behind.map(|(name, _)| name.clone()).collect();
        self.whys.clear();
        if !behind.is_empty() {
            let (snapshot, instant) = self.log().snapshot(&self.options, &Cancel::default()).unwrap();
            for (name, rows) in behind.iter().zip(self.rows_in(&*snapshot, &behind)) {
                let table = self.model.tables.get_mut(name).unwrap();
                assert!(instant.position >= table.followed.since);
                (table.rows, table.position) = (rows, instant.position);
                self.whys.push(format!("{name}: {}", table.followed.why));
            }
        }
        behind.into_iter().map(|name| name.table).collect()
    }

    /// Checks that every table then equals its source. Gives those that had to be copied.
    #[track_caller]
    pub fn catch_up(&mut self) -> Vec<String> {
        self.read_to_end().unwrap();
        let copied = self.copy();
        let names: Vec<_> = self.model.tables.keys().cloned().collect();
        let expected = self.rows_in(&*self.source.snapshot(&Cancel::default()).unwrap(), &names);
        for ((name, table), mut expected) in self.model.tables.iter_mut().zip(expected) {
            table.rows.sort();
            expected.sort();
            let difference = table.rows.iter().zip(&expected).find(|(row, expected)| row != expected);
            let shown: String = format!("{difference:?}").chars().take(2000).collect();
            assert!(table.rows == expected, "{name} has {} rows for {}: {shown}", table.rows.len(), expected.len());
        }
        copied
    }

    #[track_caller]
    pub fn assert_copies(&mut self, tables: &[&str]) {
        assert_eq!(self.catch_up(), tables, "{:#?}", self.whys);
    }

    #[track_caller]
    pub fn error(&self, table: &str) -> &Error {
        self.model.errors.get(&TableName::new("public", table)).unwrap_or_else(|| panic!("{table} has no error"))
    }

    pub fn failed(&self) -> Vec<&str> {
        self.model.errors.keys().map(|name| &*name.table).collect()
    }

    fn rows_in(&self, snapshot: &dyn Snapshot, names: &[TableName]) -> Vec<Vec<Row>> {
        let cancel = &Cancel::default();
        let read = |table: Result<_>| {
            let table = table?;
            rows_of(&table, &self.log().column_ids(&table)?.all, |columns, rows| {
                let scan =
                    Scan { table: table.clone(), columns: columns.into(), filter: None, since: None, limit: None };
                snapshot.read(&scan, &snapshot.cut(&scan, u64::MAX, cancel)?[0], rows, cancel)
            })
        };
        snapshot.describe(names, cancel).unwrap().into_iter().map(read).collect::<Result<_>>().unwrap()
    }
}
