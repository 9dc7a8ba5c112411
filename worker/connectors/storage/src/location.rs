//! Turns a location into a client for its store.

use std::path::{Component, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use lakeferry_common::{Context, Error, Result};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, RetryConfig};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::Mount;
use crate::fault::Secrets;

pub struct Store {
    pub client: Arc<dyn ObjectStore>,
    pub secrets: Secrets,
    /// The same client, if a connector brought it.
    pub mount: Option<Arc<dyn Mount>>,
}

/// Returns the store, and the location's URL without its options. Connects to nothing.
pub fn open(location: &str) -> Result<(Store, Url)> {
    let mut url = parse(location)?;
    let query = url.query().unwrap_or_default().to_owned();
    url.set_query(None);

    // Other clients' retries run for minutes. The worker retries whole tasks, and can be stopped.
    let retry = RetryConfig { max_retries: 4, retry_timeout: Duration::from_secs(8), ..RetryConfig::default() };
    let store = match url.scheme() {
        "file" if query.is_empty() => Store {
            client: Arc::new(LocalFileSystem::new().with_fsync(true)),
            secrets: Secrets::default(),
            mount: None,
        },
        "file" => return Err(Error::usage("a file:// location takes no options")),
        "s3" | "s3a" => {
            let builder = AmazonS3Builder::new().with_url(url.as_str()).with_retry(retry);
            let settings = Settings::<AmazonS3ConfigKey>::gather("AWS_", &query)?;
            settings.build(|all| all.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build())?
        }
        "az" | "abfs" | "abfss" => {
            // `from_env` also reads the managed identity's variable, which has no AZURE_ prefix.
            let builder = MicrosoftAzureBuilder::from_env().with_url(url.as_str()).with_retry(retry);
            let settings = Settings::<AzureConfigKey>::gather("AZURE_", &query)?;
            settings.build(|all| all.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build())?
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::new().with_url(url.as_str()).with_retry(retry);
            let settings = Settings::<GoogleConfigKey>::gather("GOOGLE_", &query)?;
            settings.build(|all| all.fold(builder, |builder, (key, value)| builder.with_config(key, value)).build())?
        }
        scheme => {
            return Err(Error::usage(format!(
                "{scheme}:// is not a storage location: use a directory, s3://, az://, abfss:// or gs://"
            )));
        }
    };
    Ok((store, url))
}

/// The text may hold secrets, so no message quotes it.
fn parse(location: &str) -> Result<Url> {
    if std::path::Path::new(location).is_absolute() {
        return Url::from_file_path(without_dots(location))
            .map_err(|()| Error::usage("the directory's path has no form as a URL"));
    }
    let url = Url::parse(location).or_usage("the storage location is neither an absolute path nor a URL")?;
    if url.password().is_some() || (!url.username().is_empty() && !matches!(url.scheme(), "az" | "abfs" | "abfss")) {
        return Err(Error::usage(
            "a storage location takes no user or password: set the store's variables, or add options after '?'",
        ));
    }
    if url.fragment().is_some() {
        return Err(Error::usage("the storage location holds a '#': write it as %23"));
    }
    if url.scheme() == "file" && url.to_file_path().is_err() {
        return Err(Error::usage("a file:// location needs an absolute path, as in file:///data/lake"));
    }
    Ok(url)
}

/// Object paths have no `..`. It leads to the parent of a link's destination, as it does in the shell's tools.
fn without_dots(path: &str) -> PathBuf {
    let mut resolved = PathBuf::new();
    for component in std::path::Path::new(path).components() {
        if component == Component::ParentDir {
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    resolved
}

/// A client's settings: the environment's, then the location's, which take precedence.
struct Settings<Key> {
    prefix: &'static str,
    values: Vec<(Key, String)>,
}

impl<Key: FromStr + AsRef<str>> Settings<Key> {
    fn gather(prefix: &'static str, query: &str) -> Result<Self> {
        let from_environment = std::env::vars_os().filter_map(|(name, value)| {
            let name = name.to_str().filter(|name| name.starts_with(prefix))?;
            Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
        });
        let mut values: Vec<_> = from_environment.filter(|(_, value)| !value.is_empty()).collect();

        // Not decoded as a form: keys are Base64, where '+' is not a space.
        for (position, option) in query.split('&').filter(|option| !option.is_empty()).enumerate() {
            let known = option.split_once('=').and_then(|(name, value)| {
                Some((name.to_ascii_lowercase().parse().ok()?, percent_decode_str(value).decode_utf8().ok()?.into()))
            });
            values.push(known.ok_or_else(|| unknown_option(option, position))?);
        }
        Ok(Self { prefix, values })
    }

    fn build<Client: ObjectStore>(
        self,
        build: impl FnOnce(std::vec::IntoIter<(Key, String)>) -> object_store::Result<Client>,
    ) -> Result<Store> {
        self.refuse_unallowed_http()?;
        let secrets = Secrets::among(self.values.iter().map(|(key, value)| (key.as_ref(), value.as_str())));
        match build(self.values.into_iter()) {
            Ok(client) => Ok(Store { client: Arc::new(client), secrets, mount: None }),
            Err(error) => Err(Error::usage(secrets.hide(format!("the storage settings are wrong: {error}")))),
        }
    }

    /// The client would otherwise report only "builder error", and at its first request.
    fn refuse_unallowed_http(&self) -> Result<()> {
        let last = |names: &[&str]| {
            let found = self.values.iter().rfind(|(key, _)| names.contains(&key.as_ref()));
            found.map(|(_, value)| value.to_ascii_lowercase())
        };
        let endpoint =
            last(&["aws_endpoint_url_s3"]).or(last(&["aws_endpoint", "azure_storage_endpoint", "google_base_url"]));
        let is_on = |name| last(&[name]).is_some_and(|value| matches!(&*value, "1" | "true" | "on" | "yes" | "y"));
        let allowed = is_on("allow_http") || is_on("azure_storage_use_emulator");
        if endpoint.is_some_and(|endpoint| endpoint.starts_with("http://")) && !allowed {
            return Err(Error::usage(format!(
                "the storage endpoint is http://, which is not encrypted: use https://, or accept that with \
                 {}ALLOW_HTTP=true or the location's option allow_http=true",
                self.prefix
            )));
        }
        Ok(())
    }
}

/// Quotes the option's name only if it looks like one, since it may be the tail of a secret that holds '&'.
fn unknown_option(option: &str, position: usize) -> Error {
    let name = option.split_once('=').map(|(name, _)| name);
    let shown = match name.filter(|name| name.chars().all(|c| c.is_ascii_lowercase() || c == '_')) {
        Some(name) => format!("'{name}'"),
        None => format!("number {}", position + 1),
    };
    Error::usage(format!(
        "the storage location's option {shown} is unknown: options are object_store's configuration keys, \
         such as region=eu-west-1, and a '&' in a value is written %26"
    ))
}
