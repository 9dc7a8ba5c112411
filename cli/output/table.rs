//! The results of `lakeferry table`.

use std::time::Duration;

use bytesize::ByteSize;
use lakeferry_worker::upkeep::{Description, History, Optimized, PastCommit, Vacuumed};

use super::Format;
use super::text::{count, counted, grid, printable};

pub fn description(table: &Description, format: Format) {
    format.print(table, || {
        let listed = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
        let facts = [
            ("Table", table.table.clone()),
            ("Version", table.version.to_string()),
            ("Protocol", format!("reader {}, writer {}", table.reader_version, table.writer_version)),
            ("Features", listed(table.features.iter().cloned().collect())),
            ("Partitions", listed(table.partition_by.clone())),
            ("Properties", listed(table.properties.iter().map(|(key, value)| format!("{key}={value}")).collect())),
            ("Rows", format!("{}, and {} marked as deleted", count(table.rows), count(table.deleted_rows))),
            ("Size", files(table.files, table.bytes)),
        ];
        let facts: String = facts.iter().map(|(name, value)| format!("{name:<12}{}\n", printable(value))).collect();
        let columns = table
            .columns
            .iter()
            .map(|column| [column.name.clone(), column.ty.clone(), if column.nullable { "yes" } else { "no" }.into()]);
        let jobs = table.jobs.iter().map(|marker| {
            [marker.job.to_string(), marker.batch.to_string(), marker.version.to_string(), count(marker.rows)]
        });
        let mut sections = vec![facts, grid(["COLUMN", "TYPE", "NULLABLE"], columns)];
        sections.extend((!table.jobs.is_empty()).then(|| grid(["JOB", ">LAST BATCH", ">IN VERSION", ">ROWS"], jobs)));
        sections.join("\n")
    });
}

pub fn history(history: &History, format: Format) {
    let row = |commit: &PastCommit| {
        let mode = commit.parameters.get("mode").and_then(|mode| mode.as_str());
        let operation: Vec<_> = commit.operation.as_deref().into_iter().chain(mode).collect();
        let counts = commit.metrics.iter().filter(|(_, value)| value.as_i64().is_some_and(|number| number != 0));
        [
            commit.version.to_string(),
            commit.time.format("%Y-%m-%d %H:%M:%S").to_string(),
            operation.join(" "),
            counts.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" "),
        ]
    };
    format.print(history, || grid([">VERSION", "TIME (UTC)", "OPERATION", "METRICS"], history.commits.iter().map(row)));
}

pub fn optimized(optimized: &Optimized, format: Format) {
    let Optimized { version, compacted, .. } = optimized;
    format.print(optimized, || match compacted.files_removed {
        0 => format!("Nothing to compact in version {version}.\n"),
        removed => format!(
            "Compacted {} into {}, dropping {}. The table is at version {version}.\n",
            files(removed, compacted.bytes_removed),
            files(compacted.files_added, compacted.bytes_added),
            counted(compacted.deleted_rows_dropped as usize, "deleted row"),
        ),
    });
}

pub fn vacuumed(vacuumed: &Vacuumed, format: Format) {
    format.print(vacuumed, || {
        let files = files(vacuumed.files, vacuumed.bytes);
        let kept = match vacuumed.retained_seconds {
            0 => format!("version {}", vacuumed.version),
            seconds => format!("the versions of the last {}", humantime::format_duration(Duration::from_secs(seconds))),
        };
        if !vacuumed.dry_run {
            return format!("Deleted {files}, keeping {kept}.\n");
        }
        let paths: String = vacuumed.paths.iter().map(|path| printable(path) + "\n").collect();
        format!("{paths}Would delete {files}, keeping {kept}.\n")
    });
}

fn files(number: usize, bytes: u64) -> String {
    format!("{} ({})", counted(number, "file"), ByteSize(bytes))
}
