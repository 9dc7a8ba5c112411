//! The names that columns get in a Delta table, whoever writes it. They are stored, so the rules never change.

use std::collections::HashSet;

use crate::ids::Digest;
use crate::schema::Column;

/// Spark takes these in a column's name only with column mapping.
const UNSAFE_IN_PARQUET: &str = " ,;{}()\n\t=";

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
pub fn match_columns<'a>(columns: &[Column], fields: impl Iterator<Item = &'a str>) -> Vec<String> {
    // The surest rule goes first, so that the columns' order does not matter.
    let rules: [fn(&str) -> String; 3] = [str::to_owned, with_digest, str::to_lowercase];
    let spellings: [fn(&str) -> String; 3] = [str::to_owned, str::to_owned, str::to_lowercase];
    let mut free: Vec<&str> = fields.collect();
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
    use proptest::prelude::*;

    use super::*;
    use crate::schema::ColumnType;
    use crate::testing::seeded;

    fn columns(names: &[impl AsRef<str>]) -> Vec<Column> {
        names.iter().map(|name| Column::new(name.as_ref(), ColumnType::Int)).collect()
    }

    #[test]
    fn appended_columns_take_the_spelling_of_the_table() {
        let table = ["ID", "Name"];
        assert_eq!(match_columns(&columns(&["name", "id"]), table.into_iter()), ["Name", "ID"]);
        assert_eq!(match_columns(&columns(&["id", "Id", "n"]), table.into_iter()), ["ID", &with_digest("Id"), "n"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn columns_get_distinct_names_and_are_found_again_in_any_order(
            asked in prop::collection::btree_set("[aAéÉ]{0,2}", 1..12),
        ) {
            let mut asked = columns(&Vec::from_iter(asked));
            let mut names = name_columns(&asked);
            let folded: HashSet<_> = names.iter().map(|name| name.to_lowercase()).collect();
            prop_assert!(folded.len() == asked.len() && !folded.contains(""));

            let table = names.clone();
            asked.reverse();
            names.reverse();
            prop_assert_eq!(match_columns(&asked, table.iter().map(String::as_str)), names);
        }
    }
}
