//! The commands and their options.

use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand};
use lakeferry_common::Result;
use lakeferry_common::ids::JobName;
use lakeferry_common::job::{Pattern, Settings, Size, Span};
use lakeferry_common::location::redact;
use lakeferry_common::net::ListenOptions;
use lakeferry_worker::SecretPattern;
use tracing::level_filters::LevelFilter;

use crate::commands::TableCommand;
use crate::output::Format;

/// Copies SQL databases into Delta Lake: fast, counted and resumable.
#[derive(Parser)]
#[command(name = "lakeferry", version, max_term_width = 120)]
pub enum Command {
    /// Make a sample SQLite database, sync it, change it and sync it again
    Demo(DemoArgs),
    /// Copy tables. Run an interrupted command again to resume it
    #[command(after_help = "Examples:
  lakeferry sync postgres://app@db/shop ./lake
  lakeferry sync 'postgres://app:${PGPASSWORD}@db/shop' s3://lake/shop --tables 'sales\\..*' --exclude-columns card
  lakeferry sync postgres://app@db/shop ./lake --mode cdc --follow
  lakeferry sync -f job.yaml --cluster coordinator-1:7400,coordinator-2:7400")]
    Sync(JobArgs),
    /// Show what sync would do: tables, keys, types, sizes and missing grants. Changes nothing
    Plan(JobArgs),
    /// Free a job's replication slot, staged files and state, and keep its tables. --name alone is enough
    Drop(JobArgs),
    /// Look at, compact and vacuum one Delta table
    #[command(subcommand)]
    Table(TableCommand),
    /// Look at and steer jobs, on a cluster or in a state directory
    #[command(subcommand)]
    Job(JobCommand),
    /// Look at a cluster
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Run one of a cluster's 1, 3 or 5 coordinators. Needs LAKEFERRY_TOKEN
    Coordinator(CoordinatorArgs),
    /// Run one of a cluster's workers. Needs LAKEFERRY_TOKEN
    Worker(WorkerArgs),
}

#[derive(Args)]
pub struct DemoArgs {
    /// Where the database, the lake and the state go
    #[arg(default_value = "lakeferry-demo")]
    pub dir: PathBuf,
    /// Print the second sync's report on stdout
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Default)]
pub struct JobArgs {
    /// A job file. Each option is also a key in it, and the command line wins
    #[arg(short, long, value_name = "JOB.yaml")]
    file: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Box<Settings>,
    #[arg(skip)]
    pub from_file: Box<Settings>,
}

#[derive(Subcommand)]
pub enum JobCommand {
    /// List the jobs and how their last runs went
    List(JobPlace),
    /// Show a job's last run, table by table
    Show(NamedJob),
    /// Follow a job's run until it ends, and exit as its sync would
    Wait(WaitArgs),
    /// Hold the tables of a job that follows a log. Stop any other job's run, and its schedule
    Pause(SteeredJob),
    /// Carry on where a job was paused, and try its failed tables again
    Resume(SteeredJob),
    /// Recopy the tables of a job with --mode cdc, now or in its next run
    Resync(SteeredJob),
}

#[derive(Args)]
pub struct WaitArgs {
    #[command(flatten)]
    pub job: NamedJob,
    /// Return once every table has all that was committed at the source before now
    #[arg(long)]
    pub caught_up: bool,
}

#[derive(Args)]
pub struct SteeredJob {
    #[command(flatten)]
    pub job: NamedJob,
    /// With --mode cdc: only the tables that match (repeatable)
    #[arg(long, value_name = "RE")]
    pub tables: Vec<Pattern>,
}

#[derive(Args)]
pub struct NamedJob {
    pub name: JobName,
    #[command(flatten)]
    pub place: JobPlace,
}

impl NamedJob {
    pub fn format(&self) -> Format {
        Format::new(self.place.client.json)
    }
}

#[derive(Args)]
pub struct JobPlace {
    /// Use this state directory, not a cluster [default: as for sync]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Show the coordinators, their leader and the workers
    Status(ClientArgs),
}

#[derive(Args)]
pub struct ClientArgs {
    /// Any of the cluster's coordinators [default: $LAKEFERRY_CLUSTER]
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    pub cluster: Vec<String>,
    /// Use TLS, trusting this PEM file [default: $LAKEFERRY_TLS_CA]
    #[arg(long, value_name = "FILE")]
    pub tls_ca: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct CoordinatorArgs {
    /// This coordinator's number in --peers
    #[arg(long, default_value = "1")]
    pub id: NonZeroU64,
    /// Every coordinator, this one too [default: this one alone]
    #[arg(long, value_name = "ID=HOST:PORT,...", value_delimiter = ',', value_parser = peer)]
    pub peers: Vec<(NonZeroU64, String)>,
    /// Where its Raft log and checkpoints go
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// How long a silent worker keeps its leases, at least 1s
    #[arg(long, value_name = "TIME", default_value = "10s")]
    pub lease_timeout: Span,
    /// Replace the Raft log with a snapshot after this many entries
    #[arg(long, value_name = "N", default_value = "4096")]
    pub compact_after: NonZeroU64,
    #[command(flatten)]
    pub listen: ListenOptions,
    /// Log more
    #[arg(short, long)]
    verbose: bool,
}

#[derive(Args)]
pub struct WorkerArgs {
    /// Any of the cluster's coordinators
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', env = "LAKEFERRY_CLUSTER", required = true)]
    pub cluster: Vec<String>,
    /// Where its checkpoints go. Losing them costs only time
    #[arg(long, value_name = "DIR")]
    pub state_dir: PathBuf,
    /// Jobs choose workers by it, with --source-region and --target-region
    #[arg(long)]
    pub region: Option<String>,
    /// The budget for rows in memory [default: a quarter of the machine's or cgroup's]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// How many chunks it reads at once [default: by the number of cores]
    #[arg(long, value_name = "N")]
    pub parallel: Option<NonZeroU32>,
    /// Let jobs use the ${VAR} or ${file:PATH} that match, such as 'PG_*' or 'file:/run/secrets/*' (repeatable)
    #[arg(long, value_name = "PATTERN")]
    pub allow_secret: Vec<SecretPattern>,
    /// Where other workers reach this one [default: from --listen]
    #[arg(long, value_name = "HOST:PORT")]
    pub advertise: Option<String>,
    #[command(flatten)]
    pub listen: ListenOptions,
    /// Log each task and its SQL
    #[arg(short, long)]
    verbose: bool,
}

fn peer(text: &str) -> Result<(NonZeroU64, String), &'static str> {
    let peer =
        text.split_once('=').and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim().to_owned())));
    peer.ok_or("expected ID=HOST:PORT, with an ID from 1")
}

pub fn parse() -> Command {
    Command::try_parse().unwrap_or_else(|error| {
        if !error.use_stderr() {
            error.exit();
        }
        // The message quotes the argument, which may be a location.
        error.to_string().lines().for_each(|line| eprintln!("{}", redact(line)));
        std::process::exit(crate::WRONG_USAGE.into())
    })
}

impl Command {
    pub fn load_job_file(&mut self) -> Result<()> {
        if let Self::Sync(job) | Self::Plan(job) | Self::Drop(job) = self
            && let Some(path) = &job.file
        {
            *job.from_file = Settings::load(path)?;
            *job.settings = std::mem::take(&mut job.settings).or(&job.from_file);
        }
        Ok(())
    }

    pub fn log_level(&self) -> LevelFilter {
        let (verbose, usual) = match self {
            Self::Sync(job) | Self::Plan(job) | Self::Drop(job) => (job.settings.verbose, LevelFilter::WARN),
            Self::Coordinator(CoordinatorArgs { verbose, .. }) | Self::Worker(WorkerArgs { verbose, .. }) => {
                (*verbose, LevelFilter::INFO)
            }
            Self::Demo(_) | Self::Table(_) | Self::Job(_) | Self::Cluster(_) => (false, LevelFilter::WARN),
        };
        if verbose { LevelFilter::DEBUG } else { usual }
    }

    pub fn wants_json(&self) -> bool {
        match self {
            Self::Demo(demo) => demo.json,
            Self::Sync(job) | Self::Plan(job) | Self::Drop(job) => job.settings.json,
            Self::Table(table) => table.args().json,
            Self::Job(JobCommand::List(place)) => place.client.json,
            Self::Job(
                JobCommand::Show(job)
                | JobCommand::Wait(WaitArgs { job, .. })
                | JobCommand::Pause(SteeredJob { job, .. })
                | JobCommand::Resume(SteeredJob { job, .. })
                | JobCommand::Resync(SteeredJob { job, .. }),
            ) => job.place.client.json,
            Self::Cluster(ClusterCommand::Status(client)) => client.json,
            Self::Coordinator(_) | Self::Worker(_) => false,
        }
    }
}
