//! How Lakeferry's processes reach each other.

mod client;
mod security;

use lakeferry_proto::Document;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::client::CoordinatorClient;
pub use self::security::{Dialer, Link, ListenOptions, Listener, Token, TokenCheck};
use crate::protocol::VERSION;
use crate::{Error, Result, json};

/// The largest message to or from a coordinator, such as the survey of many thousand tables.
pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// The header in which a coordinator names the leader.
pub const LEADER_HEADER: &str = "leader";

pub fn to_document(value: &impl Serialize) -> Document {
    Document { version: VERSION, json: json::encode(value) }
}

pub fn from_document<T: DeserializeOwned>(document: &Document) -> Result<T> {
    if document.version != VERSION {
        return Err(Error::failed(format!(
            "one process speaks protocol {} and another {VERSION}: run the same release everywhere",
            document.version
        )));
    }
    json::decode(&document.json)
}

/// A failed call's message, with the cause that a transport error hides.
pub fn describe(status: &tonic::Status) -> String {
    std::error::Error::source(status).map_or_else(|| status.message().to_owned(), crate::with_causes)
}
