//! `lakeferry table`: works on one Delta table by itself, with no job and no cluster.

use clap::{Args, Subcommand};
use lakeferry_common::job::Span;
use lakeferry_common::location::Location;
use lakeferry_common::target::Allowance;
use lakeferry_common::{Error, Result};
use lakeferry_worker::{Secrets, registry, upkeep};

use crate::output::{self, Format};
use crate::signals;

/// What a compaction buffers, however large the table is.
const OPTIMIZE_BYTES: usize = 64 << 20;

#[derive(Subcommand)]
pub enum TableCommand {
    /// Show a table's version, protocol, columns, size and jobs
    Show(TableArgs),
    /// List a table's commits, the newest first
    History {
        #[command(flatten)]
        args: TableArgs,
        /// Only the newest N
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Rewrite small files and those with many deleted rows, then checkpoint. Changes no row
    Optimize(TableArgs),
    /// Delete the files that no recent version and no unfinished job needs
    Vacuum {
        #[command(flatten)]
        args: TableArgs,
        /// Keep every version that was current within this time, such as 36h or 0s. Default: 7d, or the table's
        /// delta.deletedFileRetentionDuration if that is longer
        #[arg(long, value_name = "TIME")]
        retain: Option<Span>,
        /// List the files, and delete none
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(Args)]
pub struct TableArgs {
    /// The table's folder or URL, such as lake/public/orders
    #[arg(value_name = "DELTA_TABLE")]
    table: String,
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

impl TableCommand {
    pub fn args(&self) -> &TableArgs {
        match self {
            Self::Show(args) | Self::History { args, .. } | Self::Optimize(args) | Self::Vacuum { args, .. } => args,
        }
    }
}

pub fn run(command: &TableCommand) -> Result<()> {
    let (folder, format) = (upkeep::open_folder(&resolve(&command.args().table)?)?, Format::new(command.args().json));
    match command {
        TableCommand::Show(_) => output::table::description(&upkeep::show(&folder)?, format),
        TableCommand::History { limit, .. } => output::table::history(&upkeep::history(&folder, *limit)?, format),
        TableCommand::Optimize(_) => {
            let allowance = Allowance { memory: OPTIMIZE_BYTES, cancel: &signals::on_stop()? };
            output::table::optimized(&upkeep::optimize(&folder, allowance)?, format);
        }
        TableCommand::Vacuum { retain, dry_run, .. } => {
            let retain = retain.map(|span| span.0);
            output::table::vacuumed(&upkeep::vacuum(&folder, retain, *dry_run, &signals::on_stop()?)?, format);
        }
    }
    Ok(())
}

fn resolve(table: &str) -> Result<String> {
    let (location, typed) = Location::without_secrets(&registry::anchor(table)?, "target");
    let resolved = registry::anchor(&Secrets::Own(typed).resolve(&location).map_err(Error::usage)?)?;
    registry::identify_target(&resolved)?;
    Ok(resolved)
}
