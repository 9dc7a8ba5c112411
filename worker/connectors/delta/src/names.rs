//! The names that tables and columns get. They are stored, so the rules never change.

use std::collections::HashSet;

use delta_kernel::schema::StructField;
use lakeferry_common::ids::Digest;
use lakeferry_common::schema::{Column, TableName};
use lakeferry_storage::Folder;

/// Under the root: what jobs keep beside the tables.
pub const OWN_FOLDER: &str = "_lakeferry";
pub const LOG_FOLDER: &str = "_delta_log";
/// In the log: says which checkpoint is the last.
pub const CHECKPOINT_HINT: &str = "_last_checkpoint";

/// File systems allow 255.
const MAX_FOLDER_BYTES: usize = 200;
/// Readers take these as separators, URL syntax or glob patterns.
const UNSAFE_IN_FOLDER: &str = "/\\%#?:*[]{}";
/// Spark takes these in a column's name only with column mapping.
const UNSAFE_IN_PARQUET: &str = " ,;{}()\n\t=";

pub fn schema_folder(root: &Folder, table: &TableName) -> Folder {
    root.child(&folder_name(&table.schema))
}

pub fn table_folder(root: &Folder, table: &TableName) -> Folder {
    schema_folder(root, table).child(&folder_name(&table.table))
}

fn folder_name(name: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || UNSAFE_IN_FOLDER.contains(c);
    let reserved = [OWN_FOLDER, LOG_FOLDER, ""].iter().any(|reserved| name.eq_ignore_ascii_case(reserved));
    // URL parsers trim a final space, and Azure a final dot. That covers `.` and `..` too.
    if !reserved && !name.contains(is_unsafe) && !name.ends_with([' ', '.']) && name.len() <= MAX_FOLDER_BYTES {
        return name.to_owned();
    }
    let cleaned = name[..name.floor_char_boundary(MAX_FOLDER_BYTES)].replace(|c| is_unsafe(c) || c == '.', "_");
    format!("{cleaned}_{}", Digest::of(name).short())
}

pub fn needs_mapping(column: &str) -> bool {
    column.contains(|c| UNSAFE_IN_PARQUET.contains(c))
}

fn with_digest(column: &str) -> String {
    format!("{column}_{}", Digest::of(column).short())
}

/// Delta ignores case in column names. Of those that collide, the first keeps its name.
pub fn name_columns(columns: &[Column]) -> Vec<String> {
    name_apart(&Vec::from_iter(columns.iter().map(|column| column.name.as_str())), HashSet::new())
}

/// `taken` is in lower case.
fn name_apart(names: &[&str], mut taken: HashSet<String>) -> Vec<String> {
    let asked: HashSet<String> = names.iter().map(|name| name.to_lowercase()).collect();
    taken.insert(String::new());
    let name_column = |original: &&str| {
        let mut name = (*original).to_owned();
        while (name != *original && asked.contains(&name.to_lowercase())) || !taken.insert(name.to_lowercase()) {
            name = with_digest(&name);
        }
        name
    };
    names.iter().map(name_column).collect()
}

/// Finds each column among a table's fields, and returns the table's spellings. The others get new names.
pub fn match_columns<'a>(columns: &[Column], fields: impl Iterator<Item = &'a StructField>) -> Vec<String> {
    // The surest rule goes first, so that the columns' order does not matter.
    let rules: [fn(&str) -> String; 3] = [str::to_owned, with_digest, str::to_lowercase];
    let spellings: [fn(&str) -> String; 3] = [str::to_owned, str::to_owned, str::to_lowercase];
    let mut free: Vec<&str> = fields.map(|field| field.name.as_str()).collect();
    let mut matched: Vec<Option<&str>> = vec![None; columns.len()];
    for (rule, spelling) in rules.into_iter().zip(spellings) {
        for (column, slot) in columns.iter().zip(&mut matched).filter(|(_, slot)| slot.is_none()) {
            let wanted = rule(&column.name);
            *slot = free.iter().position(|field| spelling(field) == wanted).map(|position| free.remove(position));
        }
    }
    let taken = free.iter().chain(matched.iter().flatten()).map(|name| name.to_lowercase()).collect();
    let new = columns.iter().zip(&matched).filter(|(_, name)| name.is_none()).map(|(column, _)| column.name.as_str());
    let mut new = name_apart(&Vec::from_iter(new), taken).into_iter();
    matched.into_iter().filter_map(|name| name.map(str::to_owned).or_else(|| new.next())).collect()
}

#[cfg(test)]
mod tests {
    use delta_kernel::schema::DataType;
    use lakeferry_common::schema::ColumnType;
    use lakeferry_common::testing::seeded;
    use proptest::prelude::*;

    use super::*;

    fn columns(names: &[impl AsRef<str>]) -> Vec<Column> {
        names.iter().map(|name| Column::new(name.as_ref(), ColumnType::Int)).collect()
    }

    fn fields(names: &[impl AsRef<str>]) -> Vec<StructField> {
        names.iter().map(|name| StructField::nullable(name.as_ref(), DataType::INTEGER)).collect()
    }

    #[test]
    fn folders_keep_safe_names_and_never_change() {
        for name in ["orders", "Odd Name.v2", "naïve 表", "it's \"x\"", "a+b&c=d", ".hidden"] {
            assert_eq!(folder_name(name), name);
        }
        assert_eq!(folder_name("a/b"), "a_b_bb951b44");
        assert_eq!(folder_name(".."), "___e71972c9");
        for name in ["", ".", "_lakeferry", "_DELTA_LOG", "50%", "x ", &"é".repeat(150)] {
            assert_ne!(folder_name(name), name);
        }
    }

    #[test]
    fn appended_columns_take_the_spelling_of_the_table() {
        let table = fields(&["ID", "Name"]);
        assert_eq!(match_columns(&columns(&["name", "id"]), table.iter()), ["Name", "ID"]);
        assert_eq!(match_columns(&columns(&["id", "Id", "n"]), table.iter()), ["ID", &with_digest("Id"), "n"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn different_names_get_different_safe_folders(
            a in "[a./%_ \n]{0,4}|é{99,140}",
            b in "[a./%_ \n]{0,4}|é{99,140}",
        ) {
            let folder = folder_name(&a);
            prop_assert_eq!(a == b, folder == folder_name(&b));
            prop_assert!(!folder.is_empty() && folder.len() <= 255);
            prop_assert!(!folder.contains(['/', '%', '\n']) && !folder.ends_with(['.', ' ']));
        }

        #[test]
        fn columns_get_distinct_names_and_are_found_again_in_any_order(
            asked in prop::collection::btree_set("[aAéÉ]{0,2}", 1..12),
        ) {
            let mut asked = columns(&Vec::from_iter(asked));
            let mut names = name_columns(&asked);
            let folded: HashSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
            prop_assert!(folded.len() == asked.len() && !folded.contains(""));

            let table = fields(&names);
            asked.reverse();
            names.reverse();
            prop_assert_eq!(match_columns(&asked, table.iter()), names);
        }
    }
}
