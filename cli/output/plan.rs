//! What `plan` found.

use bytesize::ByteSize;
use lakeferry_common::protocol::{JobReport, TableDesign, TableReport};

use super::text::{count, counted, grid, printable};

pub fn describe(report: &JobReport) -> String {
    if report.error.is_some() {
        return String::new();
    }
    let designs = report.tables.iter().filter_map(|table| Some(describe_table(table, table.design.as_ref()?)));
    let ready = report.tables.iter().filter(|table| table.design.is_some()).count();
    let total = counted(report.tables.len(), "table");
    designs.chain([format!("Job {}: {ready} of {total} can be copied. Nothing was changed.\n", report.job)]).collect()
}

fn describe_table(table: &TableReport, design: &TableDesign) -> String {
    let key = if design.key.is_empty() { "no key".to_owned() } else { format!("key {}", design.key.join(", ")) };
    let rows = table.rows_estimate.map(|rows| format!("about {} rows", count(rows)));
    let bytes = design.bytes_estimate.map(|bytes| ByteSize(bytes).to_string());
    let facts: Vec<_> = [Some(key), rows, bytes, Some(counted(table.chunks, "chunk"))].into_iter().flatten().collect();
    let columns = design.columns.iter().map(|column| {
        [column.source.clone(), column.source_type.clone(), column.target.clone(), column.target_type.to_string()]
    });
    let columns = grid(["COLUMN", "SOURCE TYPE", "BECOMES", "TYPE"], columns);
    let details = format!("{}\n\n{columns}\n{}", facts.join("; "), design.ddl);
    let details: String = details.lines().map(|line| format!("  {line}").trim_end().to_owned() + "\n").collect();
    printable(&format!(
        "{}: {} {}\n{details}\n",
        table.source,
        design.action,
        table.target.as_deref().unwrap_or_default()
    ))
}
