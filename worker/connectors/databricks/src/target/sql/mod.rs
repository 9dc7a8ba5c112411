//! The statements that load a table. Nothing here talks to a warehouse.
//!
//! Every relation names its columns by their place: the batch's first, then those that only the table has.

pub mod append;
pub mod change;
pub mod definition;
pub mod merge;

use lakeferry_common::schema::Column;
use lakeferry_common::target::ColumnIndex;

use super::names::{FullName, literal, quoted};
use super::stage::Files;
use super::table::Table;
use crate::types::sql_type;

/// Spark's own files of old had another calendar before 1582.
const CALENDAR: (&str, &str) = ("datetimeRebaseMode", "CORRECTED");

/// The table and the staged rows that a statement is about.
pub struct Sides<'a> {
    pub name: &'a FullName,
    /// `None` if it is yet to be made.
    pub table: Option<&'a Table>,
    pub columns: &'a [Column],
    pub folder: String,
    pub gate: &'a str,
    pub files: &'a Files,
}

/// What a batch comes to, but for replacing the table.
pub struct Statements {
    /// Gives one row: `inserted`, `updated` and `deleted`, and whatever else must be checked first.
    pub counts: String,
    pub publish: String,
    /// The rows of a table that the batch makes.
    pub first_rows: String,
}

impl Sides<'_> {
    pub fn own(&self) -> Vec<ColumnIndex> {
        (0..self.columns.len()).collect()
    }

    /// The name and type of each column, the table's own last.
    fn all(&self) -> Vec<(&str, String)> {
        let others = self.table.iter().flat_map(|table| &table.columns);
        let others = others.filter(|other| self.columns.iter().all(|column| column.name != other.name));
        let own = self.columns.iter().map(|column| (column.name.as_str(), sql_type(&column.ty)));
        own.chain(others.map(|other| (other.name.as_str(), other.type_text.clone()))).collect()
    }

    fn every(&self) -> Vec<ColumnIndex> {
        (0..self.all().len()).collect()
    }

    fn names(&self, places: &[ColumnIndex]) -> String {
        let all = self.all();
        list(places, |place| quoted(all[place].0))
    }

    fn read(&self, names: &[String]) -> String {
        let path = literal(&format!("{}/{}", self.folder, pattern(names)));
        format!(
            "read_files({path}, format => 'parquet', schemaEvolutionMode => 'none', {} => '{}')",
            CALENDAR.0, CALENDAR.1
        )
    }

    /// One row, whose columns are the values that the gate carries.
    pub fn gate(&self) -> String {
        self.read(&[self.gate.to_owned()])
    }

    /// A pattern would match what is left of half-deleted files. The gate goes before any of them.
    pub fn staged(&self, files: &Files, places: &[ColumnIndex]) -> String {
        let cast =
            |value: &str, place: usize| format!("CAST({value} AS {}) AS c{place}", sql_type(&self.columns[place].ty));
        if files.names.is_empty() {
            return format!("(SELECT {} FROM {} g WHERE false)", list(places, |it| cast("NULL", it)), self.gate());
        }
        let values = list(places, |place| cast(&format!("f.c{place}"), place));
        format!("(SELECT {values} FROM {} f CROSS JOIN {} g)", self.read(&files.names), self.gate())
    }

    pub fn batch(&self) -> String {
        self.staged(self.files, &self.own())
    }

    /// The table's rows, each with `present`. A statement that is sent again finds the same ones `at_base`.
    fn stored(&self, at_base: bool) -> String {
        let Some(table) = self.table else {
            return format!("(SELECT *, true AS present FROM {} n)", self.staged(&Files::default(), &self.own()));
        };
        let all = self.all();
        let values = list(&self.every(), |place| format!("{} AS c{place}", quoted(all[place].0)));
        let version = if at_base { format!(" VERSION AS OF {}", table.version) } else { String::new() };
        format!("(SELECT {values}, true AS present FROM {}{version})", self.name)
    }

    /// Of the relations `t` and `s`, where `s` has rows of these files.
    fn equal(&self, places: &[ColumnIndex], files: &[&Files]) -> String {
        equal(places, files, |place| format!("t.c{place}"))
    }

    /// Likewise, where `t` is the table itself.
    fn matches(&self, places: &[ColumnIndex], files: &[&Files]) -> String {
        equal(places, files, |place| self.in_table(place))
    }

    fn in_table(&self, place: ColumnIndex) -> String {
        format!("t.{}", quoted(&self.columns[place].name))
    }

    /// Every column, from `s` where it is one of these, and otherwise NULL.
    fn padded(&self, places: &[ColumnIndex]) -> String {
        let all = self.all();
        list(&self.every(), |place| match places.contains(&place) {
            true => format!("s.c{place}"),
            false => format!("CAST(NULL AS {}) AS c{place}", all[place].1),
        })
    }

    /// Takes out every row that matches one of `gone`, and adds the `new` ones, which have every column.
    fn swap(&self, by: &[ColumnIndex], files: &[&Files], gone: &str, new: &str) -> String {
        let (name, every) = (self.name, self.every());
        format!(
            "MERGE INTO {name} t USING (SELECT true AS gone, {} FROM {gone} s UNION ALL SELECT false AS gone, {} FROM {new} s) s \
             ON s.gone AND {} WHEN MATCHED THEN DELETE WHEN NOT MATCHED AND NOT s.gone THEN INSERT ({}) VALUES ({})",
            self.padded(by),
            of("s", &every),
            self.matches(by, files),
            self.names(&every),
            of("s", &every),
        )
    }

    pub fn overwrite(&self, places: &[ColumnIndex], rows: &str) -> String {
        format!("INSERT OVERWRITE {} ({}) SELECT {} FROM {rows} s", self.name, self.names(places), of("s", places))
    }

    /// Those of the table's rows that are equal to one in `wanted`, or else all.
    pub fn select(&self, wanted: Option<(&Files, &[ColumnIndex])>) -> String {
        let join = |(files, places): (&Files, &[ColumnIndex])| {
            format!(" LEFT SEMI JOIN {} s ON {}", self.staged(files, places), self.equal(places, &[files]))
        };
        format!("SELECT {} FROM {} t{}", of("t", &self.own()), self.stored(false), wanted.map(join).unwrap_or_default())
    }

    /// Adds `staged` and `held`, the rows on each side, to a query of [`Statements::counts`].
    pub fn with_totals(&self, counts: &str) -> String {
        let count = |rows: String, name| format!("(SELECT count(*) AS {name} FROM {rows} r)");
        let (staged, held) = (count(self.batch(), "staged"), count(self.stored(false), "held"));
        format!("SELECT * FROM ({counts}) a CROSS JOIN {staged} b CROSS JOIN {held} c")
    }
}

/// `=` lets the warehouse skip files, and is the same where one side has no NULL.
fn equal(places: &[ColumnIndex], files: &[&Files], stored: impl Fn(ColumnIndex) -> String) -> String {
    let term = |place: &ColumnIndex| {
        let has_null = files.iter().any(|files| files.with_nulls.contains(place));
        format!("{} {} s.c{place}", stored(*place), if has_null { "<=>" } else { "=" })
    };
    all_of(&places.iter().map(term).collect::<Vec<_>>())
}

/// In halves, since a chain as long as a wide table overflows a planner's stack.
fn all_of(terms: &[String]) -> String {
    match terms {
        [] => "true".to_owned(),
        [term] => term.clone(),
        _ => format!("({} AND {})", all_of(&terms[..terms.len() / 2]), all_of(&terms[terms.len() / 2..])),
    }
}

fn pattern(names: &[String]) -> String {
    if let [name] = names { name.clone() } else { format!("{{{}}}", names.join(",")) }
}

fn list(places: &[ColumnIndex], each: impl Fn(ColumnIndex) -> String) -> String {
    places.iter().copied().map(each).collect::<Vec<_>>().join(", ")
}

fn of(relation: &str, places: &[ColumnIndex]) -> String {
    list(places, |place| format!("{relation}.c{place}"))
}

fn count_if(condition: &str, name: &str) -> String {
    format!("count(CASE WHEN {condition} THEN 1 END) AS {name}")
}
