//! PostgreSQL servers: one that tests share, with a database for each, and private ones.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use lakeferry_sql::Dialect;
use postgres::{Client, NoTls, SimpleQueryMessage};
use tempfile::TempDir;

use super::delta::Expected;
use super::janitor;
use super::process::{Process, Signal, free_port, tool};

/// The password of the superuser, `postgres`.
pub const POSTGRES_PASSWORD: &str = "pg-s3cret-word";

const SETTINGS: [&str; 9] = [
    "listen_addresses=127.0.0.1",
    "max_connections=200",
    "wal_level=logical",
    "fsync=off",
    "synchronous_commit=off",
    "full_page_writes=off",
    "password_encryption=scram-sha-256",
    "timezone=UTC",
    "jit=off",
];

#[derive(Default)]
pub struct PostgresOptions<'a> {
    /// Version 13 rather than 18.
    pub old: bool,
    /// Each is `name=value`.
    pub settings: &'a [&'a str],
    /// Offers TLS with a certificate for `localhost` alone, signed by [`PostgresServer::authority`].
    pub tls: bool,
    /// Lines of `pg_hba.conf` that come before the usual ones. They must still let `postgres` in without TLS.
    pub access: &'a [&'a str],
}

pub struct PostgresServer {
    pub port: u16,
    process: Mutex<Option<Process>>,
    programs: PathBuf,
    settings: Vec<String>,
    /// The user and group to run as, since PostgreSQL refuses root.
    unprivileged: Option<(u32, u32)>,
    folder: TempDir,
}

impl PostgresServer {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<PostgresServer> = LazyLock::new(|| PostgresServer::new(PostgresOptions::default()));
        &SHARED
    }

    /// Starts a private server, which ends on drop.
    pub fn new(options: PostgresOptions<'_>) -> Self {
        let programs = tool(if options.old { "LAKEFERRY_TEST_OLD_POSTGRES" } else { "LAKEFERRY_TEST_POSTGRES" });
        let mut server = Self::without_data(programs, options.settings);
        server.initialize(options.access);
        if options.tls {
            server.make_certificates();
        }
        server.start();
        server
    }

    /// Starts a server that streams from this one, and takes reads. It ends on drop.
    pub fn standby(&self, settings: &[&str]) -> Self {
        let standby = Self::without_data(self.programs.clone(), settings);
        let arguments = ["-D", "data", "--checkpoint=fast", "--no-sync", "--write-recovery-conf", "-d"];
        Process::run(standby.command("pg_basebackup").args(arguments).arg(self.url("postgres")));
        standby.start();
        standby
    }

    fn without_data(programs: PathBuf, more_settings: &[&str]) -> Self {
        let folder = janitor::scratch();
        let unprivileged = (folder.path().metadata().unwrap().uid() == 0).then(|| (nobody("-u"), nobody("-g")));
        let (user, group) = unprivileged.unzip();
        chown(folder.path(), user, group).unwrap();
        let mut settings = Vec::from(SETTINGS.map(String::from));
        settings.push(format!("unix_socket_directories={}", folder.path().display()));
        settings.extend(more_settings.iter().map(|setting| setting.to_string()));
        Self { port: free_port(), process: Mutex::new(None), programs, settings, unprivileged, folder }
    }

    /// Starts it again after [`PostgresServer::stop`], on the same port.
    pub fn start(&self) {
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-p", &self.port.to_string()]);
        command.args(self.settings.iter().flat_map(|setting| ["-c", setting]));
        let mut process = Process::start(&mut command, Signal::Quit);
        process.wait_until("PostgreSQL takes connections", |_| Client::connect(&self.url("postgres"), NoTls).is_ok());
        *self.process.lock().unwrap() = Some(process);
    }

    /// Ends every session and shuts down cleanly.
    pub fn stop(&self) {
        self.end(Signal::Interrupt);
    }

    /// Ends without a checkpoint, so the next start recovers from the log.
    pub fn crash(&self) {
        self.end(Signal::Quit);
    }

    /// Puts another server at the same address, where `database` is empty.
    pub fn replace(&self, database: &Database) {
        self.crash();
        std::fs::remove_dir_all(self.folder().join("data")).unwrap();
        self.initialize(&[]);
        self.start();
        self.execute(&format!("CREATE DATABASE {}", database.name));
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        self.process.lock().unwrap().as_ref().expect("the server is running").stderr()
    }

    /// Holds the server's Unix socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The certificate to give as `sslrootcert`.
    pub fn authority(&self) -> PathBuf {
        self.folder().join("authority.crt")
    }

    pub fn database(&self) -> Database {
        self.database_with("")
    }

    /// `options` follow CREATE DATABASE, as in `TEMPLATE template0 ENCODING 'LATIN1'`.
    pub fn database_with(&self, options: &str) -> Database {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let name = format!("test_{}", MADE.fetch_add(1, Ordering::Relaxed));
        self.execute(&format!("CREATE DATABASE {name} {options}"));
        Database { url: self.url(&name), port: self.port, name }
    }

    fn execute(&self, sql: &str) {
        Client::connect(&self.url("postgres"), NoTls).unwrap().batch_execute(sql).unwrap();
    }

    fn end(&self, signal: Signal) {
        let mut process = self.process.lock().unwrap().take().expect("the server is running");
        process.signal(signal);
        process.wait();
    }

    fn url(&self, database: &str) -> String {
        url("postgres", POSTGRES_PASSWORD, self.port, database)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.env_clear().env("LC_ALL", "C").current_dir(self.folder());
        if let Some((user, group)) = self.unprivileged {
            command.uid(user).gid(group);
        }
        command
    }

    fn initialize(&self, access: &[&str]) {
        let password_file = self.folder().join("password");
        std::fs::write(&password_file, POSTGRES_PASSWORD).unwrap();
        std::fs::set_permissions(&password_file, Permissions::from_mode(0o644)).unwrap();
        let arguments = "-D data -U postgres --pwfile password --auth scram-sha-256 -E UTF8 --locale C --no-sync";
        Process::run(self.command("initdb").args(arguments.split(' ')));
        let rules = self.folder().join("data/pg_hba.conf");
        let usual = std::fs::read_to_string(&rules).unwrap();
        std::fs::write(&rules, format!("{}\n{usual}", access.join("\n"))).unwrap();
    }

    fn make_certificates(&mut self) {
        let request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
        for certificate in [
            "-subj /CN=authority -keyout authority.key -out authority.crt",
            "-subj /CN=localhost -keyout data/server.key -out data/server.crt -CA authority.crt -CAkey authority.key \
             -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE",
        ] {
            Process::run(self.command("openssl").args(request.split(' ')).args(certificate.split(' ')));
        }
        self.settings.push("ssl=on".into());
    }
}

fn nobody(which_id: &str) -> u32 {
    let output = Command::new("id").args([which_id, "nobody"]).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().parse().expect("a user named nobody")
}

fn url(user: &str, password: &str, port: u16, database: &str) -> String {
    format!("postgres://{user}:{password}@127.0.0.1:{port}/{database}")
}

pub struct Database {
    /// Also unique among the server's roles, so a test can name its own after it.
    pub name: String,
    pub port: u16,
    /// For the superuser, with the password in it.
    pub url: String,
}

impl Database {
    /// An empty database on the shared server.
    pub fn new() -> Self {
        PostgresServer::shared().database()
    }

    /// The same database on a standby.
    pub fn on(&self, server: &PostgresServer) -> Self {
        Self { name: self.name.clone(), port: server.port, url: server.url(&self.name) }
    }

    pub fn url_as(&self, user: &str, password: &str) -> String {
        url(user, password, self.port, &self.name)
    }

    /// A session of the superuser.
    pub fn connect(&self) -> Client {
        Client::connect(&self.url, NoTls).unwrap()
    }

    /// Runs statements in a new session, as one transaction.
    #[track_caller]
    pub fn execute(&self, sql: &str) {
        self.connect().batch_execute(sql).unwrap();
    }

    /// Runs a script in one session. Each line that ends with `;` is sent by itself, and so commits by itself.
    #[track_caller]
    pub fn execute_each(&self, script: &str) {
        let mut client = self.connect();
        for statement in statements(script) {
            client.batch_execute(statement).unwrap_or_else(|error| panic!("{statement}: {error:?}"));
        }
    }

    /// The first value that the query gives, as text.
    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let first = self.connect().simple_query(sql).unwrap().into_iter().find_map(|message| match message {
            SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
            _ => None,
        });
        first.expect("the query gives a value")
    }

    pub fn query(&self, sql: &str) -> Expected {
        Expected::new(&self.url, sql)
    }

    /// A table's rows: with those of its partitions, but not those of tables that inherit from it.
    #[track_caller]
    pub fn table(&self, schema: &str, table: &str) -> Expected {
        let name = [schema, table].map(|part| Dialect::Postgres.identifier(part)).join(".");
        let literal = Dialect::Postgres.literal(&name);
        let kind = self.value(&format!("SELECT relkind FROM pg_class WHERE oid = {literal}::regclass"));
        self.query(&format!("SELECT * FROM {} {name}", if kind == "p" { "" } else { "ONLY" }))
    }
}

/// A script's parts, each up to a line that ends with `;`.
pub fn statements(script: &str) -> impl Iterator<Item = &str> {
    script.split(";\n").map(str::trim).filter(|statement| !statement.is_empty())
}
