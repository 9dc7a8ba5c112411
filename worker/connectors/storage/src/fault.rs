//! Classifies storage errors, and words them without secrets.

use std::error::Error as StdError;
use std::io;

use lakeferry_common::{Error, ErrorKind, with_causes};
use object_store::client::{HttpError, HttpErrorKind};

/// The values of settings that no message may show.
#[derive(Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Anything shorter would match inside ordinary words.
    const MIN_BYTES: usize = 4;

    pub fn among<'a>(settings: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let is_secret = |name: &str| ["secret", "_key", "token", "proxy_url"].iter().any(|part| name.contains(part));
        let secret = settings.filter(|(name, value)| is_secret(name) && value.len() >= Self::MIN_BYTES);
        Self(secret.map(|(_, value)| value.to_owned()).collect())
    }

    /// Also drops the query of each URL, where signatures travel.
    pub fn hide(&self, text: String) -> String {
        let text = self.0.iter().fold(text, |text, secret| text.replace(secret, "***"));
        let words = text.split(' ').map(|word| match word.split_once('?') {
            Some((url, _)) if url.contains("://") => url,
            _ => word,
        });
        words.collect::<Vec<_>>().join(" ")
    }
}

/// `error` is object_store's or the system's, or wraps one. Any other fails for good, in its own words.
pub fn classify(error: &(dyn StdError + 'static), secrets: &Secrets) -> Error {
    if let Some(classified) = cause::<Error>(error) {
        return classified.clone();
    }
    let text = with_causes(error);
    let (kind, message) = if asked_for_instance_credentials(&text) {
        let message = "no credentials are set, and the cloud's metadata service gave none: set the store's \
                       AWS_*, AZURE_* or GOOGLE_* variables";
        (ErrorKind::Failed, message.to_owned())
    } else if let Some(reply) = Reply::find(&text) {
        reply.explain()
    } else if let Some(http) = cause::<HttpError>(error) {
        let lasting = http.kind() == HttpErrorKind::InvalidRequest || text.contains("certificate");
        let server = text.split(' ').find_map(|word| url::Url::parse(word).ok().filter(url::Url::has_host));
        let server = server.map_or("the store".to_owned(), |url| url.origin().ascii_serialization());
        let kind = if lasting { ErrorKind::Failed } else { ErrorKind::Passing };
        (kind, format!("cannot reach {server}: {}", with_causes(http)))
    } else if let Some(system) = cause::<io::Error>(error) {
        explain_system_error(system, text)
    } else {
        (ErrorKind::Failed, text)
    };
    Error::new(kind, secrets.hide(message))
}

/// A missing bucket is "not found" too, and must not read as an empty one.
pub fn is_missing_object(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
        && !Reply::find(&error.to_string()).is_some_and(|reply| reply.is_missing_bucket())
}

fn cause<'a, E: StdError + 'static>(error: &'a (dyn StdError + 'static)) -> Option<&'a E> {
    std::iter::successors(Some(error), |&error| error.source()).find_map(|error| error.downcast_ref())
}

fn asked_for_instance_credentials(text: &str) -> bool {
    ["/latest/api/token", "/metadata/identity/oauth2/", "/computeMetadata/v1/"].iter().any(|path| text.contains(path))
}

fn explain_system_error(error: &io::Error, text: String) -> (ErrorKind, String) {
    use io::ErrorKind::*;
    match error.kind() {
        StorageFull | QuotaExceeded => (ErrorKind::Failed, format!("the disk is full, free some space: {error}")),
        FileTooLarge => (ErrorKind::Failed, format!("the disk is full, or limits the size of a file: {error}")),
        PermissionDenied | ReadOnlyFilesystem => {
            (ErrorKind::Failed, format!("permission denied, give this user access to the directory: {text}"))
        }
        // A clean-up can remove an empty directory just as a write enters it.
        NotFound | TimedOut | Interrupted | StaleNetworkFileHandle => (ErrorKind::Passing, text),
        _ => (ErrorKind::Failed, text),
    }
}

/// A server's refusal. object_store keeps its type private, so it is read from the text.
/// The rest of the body is dropped: it can echo the request's signed headers.
struct Reply<'a> {
    status: u16,
    code: &'a str,
    message: &'a str,
}

impl<'a> Reply<'a> {
    fn find(text: &'a str) -> Option<Self> {
        let (status, body) = match text.split_once("non-2xx status code: ") {
            Some((_, rest)) => (rest.get(..3)?.parse().ok()?, rest),
            // S3 reports a late internal failure in the body of a 200.
            None => (500, text.split_once("Server returned error response: ")?.1),
        };
        let element = |name: &str| body.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
        Some(Self {
            status,
            code: element("Code").unwrap_or_default(),
            message: element("Message").unwrap_or_default(),
        })
    }

    fn is_missing_bucket(&self) -> bool {
        matches!(self.code, "NoSuchBucket" | "ContainerNotFound")
    }

    fn explain(&self) -> (ErrorKind, String) {
        let (kind, cause) = match (self.status, self.code) {
            _ if self.is_missing_bucket() => (ErrorKind::Failed, "the bucket or container does not exist, create it"),
            (401, _)
            | (_, "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken")
            | (_, "AuthenticationFailed") => (ErrorKind::Failed, "the store refused the credentials, check them"),
            (403, _) => (ErrorKind::Failed, "permission denied, check the credentials and what they may do"),
            (507, _) => (ErrorKind::Failed, "the store is full, free some space"),
            (501, _) => (ErrorKind::Failed, "the store lacks a feature that this request needs"),
            (408 | 429 | 500.., _) | (_, "RequestTimeout" | "NoSuchUpload") => {
                (ErrorKind::Passing, "the store is busy or failing")
            }
            _ => (ErrorKind::Failed, "the store refused the request"),
        };
        let reply = format!("HTTP {} {} {}", self.status, self.code, self.message);
        (kind, format!("{cause} ({})", reply.trim_end()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wrapped(source: impl Into<Box<dyn StdError + Send + Sync>>) -> Error {
        classify(&object_store::Error::Generic { store: "test", source: source.into() }, &Secrets::default())
    }

    #[test]
    fn disk_errors_name_their_cause() {
        for (kind, cause) in
            [(io::ErrorKind::StorageFull, "disk is full"), (io::ErrorKind::PermissionDenied, "give this user access")]
        {
            let error = wrapped(io::Error::from(kind));
            assert!(error.kind == ErrorKind::Failed && error.message.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_failed_request_for_the_instances_credentials_means_that_none_are_set() {
        let error = wrapped("Error performing PUT http://metadata.invalid/latest/api/token in 1s - HTTP error");
        assert!(error.kind == ErrorKind::Failed && error.message.contains("no credentials"), "{error}");
    }
}
