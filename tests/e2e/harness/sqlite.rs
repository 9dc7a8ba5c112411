//! SQLite databases to copy from.

use std::path::PathBuf;

use lakeferry_sql::Dialect;
use rusqlite::Connection;
use tempfile::TempDir;

use super::delta::Expected;
use super::janitor;

pub struct SqliteFile {
    pub path: PathBuf,
    /// `sqlite:PATH`
    pub url: String,
    _folder: TempDir,
}

impl SqliteFile {
    /// A database made by these statements.
    #[track_caller]
    pub fn new(sql: &str) -> Self {
        let folder = janitor::scratch();
        let path = folder.path().join("source.db");
        let file = Self { url: format!("sqlite:{}", path.display()), path, _folder: folder };
        file.execute(sql);
        file
    }

    pub fn connect(&self) -> Connection {
        let connection = Connection::open(&self.path).unwrap();
        connection.pragma_update(None, "synchronous", "off").unwrap();
        connection
    }

    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.connect().execute_batch(sql).unwrap();
    }

    pub fn query(&self, sql: &str) -> Expected {
        Expected::new(&self.url, sql)
    }

    pub fn table(&self, table: &str) -> Expected {
        self.query(&format!("SELECT * FROM {}", Dialect::Sqlite.identifier(table)))
    }
}
