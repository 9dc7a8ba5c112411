//! The names that tables' folders get. They are stored, so the rules never change.

use lakeferry_common::ids::Digest;
use lakeferry_common::schema::TableName;
use lakeferry_storage::{Folder, OWN_FOLDER};

pub const LOG_FOLDER: &str = "_delta_log";
/// In the log: says which checkpoint is the last.
pub const CHECKPOINT_HINT: &str = "_last_checkpoint";

/// File systems allow 255.
const MAX_FOLDER_BYTES: usize = 200;
/// Readers take these as separators, URL syntax or glob patterns.
const UNSAFE_IN_FOLDER: &str = "/\\%#?:*[]{}";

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

#[cfg(test)]
mod tests {
    use lakeferry_common::testing::seeded;
    use proptest::prelude::*;

    use super::*;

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
    }
}
