//! Fills in the `${VAR}` and `${file:PATH}` references of a location.

use std::path::{Component, Path};
use std::str::FromStr;

use lakeferry_common::location::{Location, TypedSecrets};
use lakeferry_common::{Context, Error, Result};
use regex::Regex;

/// Has no `Debug`, so it cannot be logged.
pub enum Secrets {
    /// The worker is in the user's own process, and reads whatever the user can.
    Own(TypedSecrets),
    /// Whoever can submit a job could send these anywhere, so they are named one by one.
    Allowed(Vec<SecretPattern>),
}

impl Secrets {
    pub fn resolve(&self, location: &Location) -> Result<String> {
        location.resolve(|reference| self.lookup(reference).map(Some))
    }

    fn lookup(&self, reference: &str) -> Result<String> {
        match self {
            Self::Own(typed) if typed.contains_key(reference) => return Ok(typed[reference].clone()),
            Self::Allowed(patterns) if !patterns.iter().any(|pattern| pattern.allows(reference)) => {
                return Err(Error::failed(format!(
                    "the worker may not read ${{{reference}}}: start it with --allow-secret '{reference}'"
                )));
            }
            _ => {}
        }
        match reference.split_once(':') {
            Some(("file", path)) => {
                let text = std::fs::read_to_string(path).or_failed(format_args!("reading ${{{reference}}}"))?;
                Ok(text.trim_end_matches(['\r', '\n']).to_owned())
            }
            // `drop --name` may get in without it, as by PGPASSWORD.
            Some(("typed", name)) if name.starts_with("source") => Ok(String::new()),
            Some(("typed", _)) => Err(Error::usage("the job's secret is not stored: give its SOURCE and TARGET again")),
            // The library's error would quote the value.
            _ => std::env::var(reference)
                .map_err(|_| Error::failed(format!("the variable {reference} is not set, or is not UTF-8"))),
        }
    }
}

/// A regular expression for a whole variable name or `file:PATH`, in which a lone `*` is any text.
#[derive(Clone, Debug)]
pub struct SecretPattern(Regex);

impl SecretPattern {
    fn allows(&self, reference: &str) -> bool {
        let Some(path) = reference.strip_prefix("file:") else { return self.0.is_match(reference) };
        let climbs = Path::new(path).components().any(|part| part == Component::ParentDir);
        // A pattern for variables, even `*`, opens no file.
        let is_for_files = ["^(?:file:", "^(?:/"].iter().any(|start| self.0.as_str().starts_with(start));
        is_for_files && !climbs && (self.0.is_match(reference) || self.0.is_match(path))
    }
}

impl FromStr for SecretPattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut pattern = String::new();
        for c in text.chars() {
            if c == '*' && !pattern.ends_with(['.', ']', ')']) {
                pattern.push('.');
            }
            pattern.push(c);
        }
        Regex::new(&format!("^(?:{pattern})$")).map(Self).or_usage("--allow-secret")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_allows_only_what_it_names() {
        let allows = |pattern: &str, reference| pattern.parse::<SecretPattern>().unwrap().allows(reference);
        assert!(allows("PG_*", "PG_PASSWORD") && allows("PG_.*", "PG_PASSWORD") && allows("A|B", "B"));
        assert!(!allows("PG", "PG_PASSWORD") && !allows("PG_*", "MY_PG_PASSWORD"));
        assert!(allows("file:/run/secrets/*", "file:/run/secrets/pg") && allows("/run/*", "file:/run/pg"));
        assert!(!allows("file:/run/secrets/*", "file:/run/secrets/../../etc/shadow"));
        assert!(!allows("*", "file:/etc/shadow"));
    }
}
