//! Makes statements and Databricks' words fit for a message: one line, and no secrets, links or rows' values.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::Regex;

const MAX_CHARS: usize = 1000;

static KEY: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"(?is)((?:AWS_ACCESS_KEY|AWS_SECRET_KEY|AWS_SESSION_TOKEN|AZURE_SAS_TOKEN|MASTER_KEY)['`]?\s*=\s*)'(?:[^'\\]|\\.)*'",
    )
});
static URL_QUERY: LazyLock<Regex> = LazyLock::new(|| regex(r#"(://[^\s?'"]*)\?[^\s'"]*"#));
static VALUE: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?s)(The value ).*( of the type )|(with values:).*|(?:^|\B)'(?:[^'\\]|\\.)*'"#));

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// A statement can carry the keys of a bucket.
pub fn without_keys(sql: &str) -> Cow<'_, str> {
    KEY.replace_all(sql, "$1'***'")
}

/// Drops the stack trace, and the excerpt of the statement, which may be cut in the middle of a key.
pub fn without_echo(message: &str) -> &str {
    ["== SQL", "\n\tat ", "\nJVM stacktrace"]
        .iter()
        .fold(message, |text, start| text.split(start).next().unwrap_or(text))
}

pub fn without_values(message: &str) -> Cow<'_, str> {
    VALUE.replace_all(message, "${1}${3}***${2}")
}

/// Also drops the query of each URL, where signatures travel.
pub fn tidy(text: &str) -> String {
    shorten(URL_QUERY.replace_all(&without_keys(text), "$1").split_whitespace().collect::<Vec<_>>().join(" "))
}

pub fn statement(sql: &str) -> String {
    shorten(without_keys(sql).lines().map(str::trim).collect::<Vec<_>>().join(" "))
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}
