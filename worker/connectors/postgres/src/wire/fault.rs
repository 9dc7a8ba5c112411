//! Classifies what goes wrong, and words it without passwords or row values.

use lakeferry_common::{Error, ErrorKind};

pub const POOLER_ADVICE: &str =
    "if a connection pooler or load balancer is in between, give the database's direct endpoint instead";

/// An error, with the server's SQLSTATE if it came from there.
#[derive(Debug)]
pub struct Fault {
    pub error: Error,
    code: String,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, code: String::new() }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

impl Fault {
    /// Reads an ErrorResponse. Its detail and context, which quote rows, are left out.
    pub fn from_server(body: &[u8]) -> Self {
        let field = |tag: u8| {
            let value = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(&[tag]));
            value.map(String::from_utf8_lossy)
        };
        let code = field(b'C').unwrap_or_default().into_owned();
        let said = field(b'M').unwrap_or_default();
        // An error with a position is about our statement's text, not about a row.
        let may_quote_a_row = field(b'P').is_none() && (code.starts_with("22") || code.starts_with("P0"));
        let message = match (advice(&code), field(b'H')) {
            (Some(advice), _) if may_quote_a_row => format!("{}: {advice}", without_values(&code, &said)),
            _ if may_quote_a_row => {
                format!("{} (SQLSTATE {code}; the server's log has the whole message)", without_values(&code, &said))
            }
            (Some(advice), _) => format!("{said}: {advice}"),
            (None, Some(hint)) => format!("{said} ({hint})"),
            (None, None) => said.into_owned(),
        };
        Self { error: Error::new(kind(&code), message), code }
    }

    pub fn map(self, change: impl FnOnce(Error) -> Error) -> Self {
        Self { error: change(self.error), code: self.code }
    }

    pub fn is_too_many_connections(&self) -> bool {
        self.code == "53300"
    }

    pub fn is_permission_denied(&self) -> bool {
        self.code == "42501"
    }

    /// `pg_hba.conf` refused this kind of connection; it may accept one with or without TLS.
    pub fn is_refused_by_rule(&self) -> bool {
        self.code == "28000"
    }

    /// Whether the server gave this SQLSTATE.
    pub fn is(&self, code: &str) -> bool {
        self.code == code
    }

    /// An undefined table, column or schema.
    pub fn is_undefined_name(&self) -> bool {
        matches!(&*self.code, "42P01" | "42703" | "3F000")
    }

    /// What `SET TRANSACTION SNAPSHOT` says of a snapshot that is gone, which varies with the version.
    pub fn is_unknown_snapshot(&self) -> bool {
        matches!(&*self.code, "22023" | "42704" | "55000" | "0A000")
    }
}

fn kind(code: &str) -> ErrorKind {
    match (code, code.get(..2)) {
        // The lock was not available, or waiting for it closed a cycle.
        ("55P03" | "40P01", _) => ErrorKind::Busy,
        // "Snapshot too old".
        ("72000", _) => ErrorKind::SnapshotLost,
        // A protocol violation, which is also how poolers refuse; a dropped database.
        ("08P01" | "57P04", _) => ErrorKind::Failed,
        // Timeouts of a transaction; lost connections, conflicts with recovery, lack of resources, shutdowns.
        ("25P03" | "25P04", _) | (_, Some("08" | "40" | "53" | "57")) => ErrorKind::Passing,
        _ => ErrorKind::Failed,
    }
}

fn advice(code: &str) -> Option<&'static str> {
    Some(match code {
        "28P01" => "check the user, and the password in the URL, PGPASSWORD or ~/.pgpass",
        "28000" => "check the user, sslmode and the server's pg_hba.conf",
        "3D000" => "check the database's name in the URL",
        "53300" => "lower --max-connections, or raise the limit on the server",
        "40001" => "on a standby, set hot_standby_feedback = on",
        "08P01" => POOLER_ADVICE,
        "22021" | "22P05" => {
            "a value has no UTF-8 form; correct it at the source, or leave its column out with --exclude-columns"
        }
        _ => return None,
    })
}

/// The words before the first quote, colon or digit. A function's own message could hold anything.
fn without_values<'a>(code: &str, message: &'a str) -> &'a str {
    if code.starts_with("P0") {
        return "a function raised an error";
    }
    message.split(|char: char| !char.is_alphabetic() && char != ' ').next().unwrap_or_default().trim_end()
}

pub fn malformed() -> Error {
    Error::failed("the server's reply does not follow PostgreSQL's protocol: check the host and port")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn error(fields: &[&str]) -> Error {
        Fault::from_server(fields.join("\0").as_bytes()).error
    }

    #[test]
    fn row_values_are_left_out() {
        let cast = error(&["C22P02", "Minvalid input syntax for type integer: \"secret\"", "Dsecret", "Hsecret"]);
        assert!(cast.message.starts_with("invalid input syntax for type integer (SQLSTATE 22P02"), "{cast}");
        for error in [cast, error(&["CP0001", "Msecret"]), error(&["C23505", "Mduplicate", "Dsecret"])] {
            assert!(!error.message.contains("secret"), "{error}");
        }
    }

    #[test]
    fn a_mistake_in_the_statement_is_quoted() {
        assert_eq!(error(&["C22007", "Minvalid date: \"soon\"", "P31"]).message, "invalid date: \"soon\"");
    }

    #[test]
    fn only_what_may_pass_is_retried() {
        let kinds = ["57P01", "53300", "55P03", "28P01", "42501", "", "é"].map(kind);
        use ErrorKind::*;
        assert_eq!(kinds, [Passing, Passing, Busy, Failed, Failed, Failed, Failed]);
    }
}
