//! The two ways to log in, and what to say about the others.

use lakeferry_common::{Error, Result};

const INSTEAD: &str = "use a personal access token (token=, or DATABRICKS_TOKEN), or a service principal's OAuth \
                       secret (client_id= and client_secret=, or DATABRICKS_CLIENT_ID and DATABRICKS_CLIENT_SECRET)";

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq)]
pub enum Credentials {
    Token(String),
    Client { id: String, secret: String },
}

impl Credentials {
    /// Reads the settings that locations, variables and profiles have in common.
    pub fn among(mut setting: impl FnMut(&str) -> Option<String>) -> Result<Option<Self>> {
        let (token, id, secret) = (setting("token"), setting("client_id"), setting("client_secret"));
        let has_password = setting("password").is_some();
        match setting("auth_type").as_deref() {
            None if has_password && token.is_none() && secret.is_none() => Err(no_passwords()),
            None => Self::one_of(token, id, secret),
            Some("pat") => Self::one_of(token, None, None),
            Some("oauth-m2m") => Self::one_of(None, id, secret),
            Some("basic") => Err(no_passwords()),
            Some("external-browser" | "databricks-cli" | "azure-cli") => Err(no_browser()),
            Some(_) => Err(unsupported("that auth_type")),
        }
    }

    pub fn one_of(token: Option<String>, id: Option<String>, secret: Option<String>) -> Result<Option<Self>> {
        match (token, id, secret) {
            (None, None, None) => Ok(None),
            (Some(token), None, None) => Ok(Some(Self::Token(token))),
            (None, Some(id), Some(secret)) => Ok(Some(Self::Client { id, secret })),
            (Some(_), ..) => {
                Err(Error::usage("both a token and an OAuth client are set for Databricks: keep one, or set auth_type"))
            }
            (None, ..) => Err(Error::usage("OAuth for Databricks needs both a client id and a client secret")),
        }
    }
}

pub fn no_passwords() -> Error {
    Error::usage(format!("Databricks no longer takes a user name and password: {INSTEAD}"))
}

pub fn no_browser() -> Error {
    Error::usage(format!("a browser login to Databricks cannot serve a job that runs unattended: {INSTEAD}"))
}

pub fn unsupported(what: &str) -> Error {
    Error::usage(format!("Lakeferry cannot log in to Databricks with {what}: {INSTEAD}"))
}

pub fn missing(why: &str) -> Error {
    Error::usage(format!("{why}: {INSTEAD}"))
}
