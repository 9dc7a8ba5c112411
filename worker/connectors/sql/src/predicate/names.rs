//! Finds the column that a name in a predicate means.

use lakeferry_common::names::suggestion;
use lakeferry_common::source::SourceColumn;
use lakeferry_common::{Error, Result};

/// The place of the column of exactly this name, else of the only one that differs from it just by case.
pub(super) fn find(columns: &[SourceColumn], written: &str) -> Result<usize> {
    let exactly = |name: &str| columns.iter().position(|column| column.name == name);
    let name = written.replace("%22", "\"").replace("&quot;", "\"");
    if let Some(index) = exactly(written).or_else(|| exactly(&name)) {
        return Ok(index);
    }
    let lower_case = name.to_lowercase();
    let mut alike = columns.iter().enumerate().filter(|(_, column)| column.name.to_lowercase() == lower_case);
    match (alike.next(), alike.next()) {
        (Some((index, _)), None) => Ok(index),
        (Some((_, one)), Some((_, other))) => Err(Error::usage(format!(
            "\"{name}\" could be the column \"{}\" or \"{}\": write it exactly",
            one.name, other.name
        ))),
        (None, _) => {
            let near = suggestion(&name, columns.iter().map(|column| column.name.as_str()));
            Err(Error::usage(format!("there is no column \"{name}\"{near}")))
        }
    }
}
