//! JSON is the encoding of everything that is stored or sent, other than rows.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Result};

pub fn encode(value: &(impl Serialize + ?Sized)) -> Vec<u8> {
    serde_json::to_vec(value).expect("our own types have a JSON form")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).or_failed(format_args!("reading a {}", std::any::type_name::<T>()))
}

/// A connector's own data, which the coordinator stores and hands back without looking inside.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(transparent)]
pub struct Opaque(std::sync::Arc<str>);

impl Opaque {
    pub fn new(value: &impl Serialize) -> Self {
        Self(String::from_utf8_lossy(&encode(value)).into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// From what [`Opaque::as_str`] gave.
    pub fn from_stored(text: &str) -> Self {
        Self(text.into())
    }

    pub fn get<T: DeserializeOwned>(&self) -> Result<T> {
        decode(self.0.as_bytes())
    }
}
