//! A directory or a prefix in a store, and the blocking calls on the files directly in it.

use std::fmt::{self, Display};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use lakeferry_common::{Context, Error, ErrorKind, Result};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::fault::{classify, is_missing_object};
use crate::location::{self, Store};
use crate::{Mount, block_on, local};

pub(crate) const REQUESTS_AT_ONCE: usize = 16;

/// Displays as a path or URL without options or secrets.
#[derive(Clone)]
pub struct Folder {
    store: Arc<Store>,
    /// Ends in a slash.
    url: Url,
}

/// A file in a [`Folder`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    /// Set for the temporary file of a local write that has not ended, or whose process was killed.
    pub partial: Option<Partial>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Partial {
    pub(crate) path: PathBuf,
}

/// Tells a file from another that has had its name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub(crate) bytes: u64,
    pub(crate) modified: Option<SystemTime>,
    pub(crate) tag: Option<String>,
}

impl From<ObjectMeta> for Stamp {
    fn from(object: ObjectMeta) -> Self {
        Self { bytes: object.size, modified: Some(object.last_modified.into()), tag: object.e_tag }
    }
}

impl Partial {
    /// What has been written so far, or nothing if the file is gone.
    pub fn contents(&self) -> Vec<u8> {
        std::fs::read(&self.path).unwrap_or_default()
    }

    /// The time since the last write, or zero if it cannot be told.
    pub fn idle(&self) -> Duration {
        let modified = self.path.metadata().and_then(|metadata| metadata.modified());
        modified.ok().and_then(|time| time.elapsed().ok()).unwrap_or_default()
    }
}

impl Folder {
    /// Opens an absolute path or a URL. Connects to nothing and writes nothing.
    pub fn open(location: &str) -> Result<Self> {
        let (store, mut url) = location::open(location)?;
        Path::from_url_path(url.path()).or_usage("the storage location's path is not valid")?;
        url.path_segments_mut()
            .map_err(|()| Error::usage("the storage location has no bucket, as in s3://bucket/path"))?
            .pop_if_empty()
            .push("");
        Ok(Self { store: Arc::new(store), url })
    }

    /// The top of a connector's own store. It and its children display as plain paths.
    pub fn mounted(mount: Arc<dyn Mount>) -> Self {
        let store = Store { client: mount.clone(), secrets: Default::default(), mount: Some(mount) };
        Self { store: Arc::new(store), url: Url::parse("mount:/").expect("a valid URL") }
    }

    /// `name` is plain text, and one step of a path.
    pub fn child(&self, name: &str) -> Self {
        let mut url = self.url.clone();
        url.path_segments_mut().expect("checked when opened").pop_if_empty().extend([name, ""]);
        Self { store: self.store.clone(), url }
    }

    /// The top of a bucket or a disk is its own parent.
    pub fn parent(&self) -> Self {
        Self { store: self.store.clone(), url: self.url.join("..").expect("checked when opened") }
    }

    /// Ends in a slash.
    pub fn url(&self) -> &Url {
        &self.url
    }

    /// The client for the whole bucket, for libraries that bring their own calls.
    pub fn client(&self) -> Arc<dyn ObjectStore> {
        self.store.client.clone()
    }

    /// Classifies an error of [`Self::client`], or one that wraps it, and takes secrets out of it.
    pub fn fault(&self, doing: &str, error: &(dyn std::error::Error + 'static)) -> Error {
        classify(error, &self.store.secrets).context(format_args!("{doing} {self}"))
    }

    /// `None` if there is no such file.
    pub fn read(&self, name: &str) -> Result<Option<Bytes>> {
        Ok(self.read_stamped(name)?.map(|(contents, _)| contents))
    }

    pub fn read_stamped(&self, name: &str) -> Result<Option<(Bytes, Stamp)>> {
        let path = self.path(name)?;
        if let Some(file) = self.on_disk(&path) {
            return local::read(&file).map_err(|error| self.fault("reading from", &error));
        }
        let read = block_on(async {
            let reply = self.store.client.get(&path).await?;
            let stamp = reply.meta.clone().into();
            Ok((reply.bytes().await?, stamp))
        });
        unless_missing(read).map_err(|error| self.fault("reading from", &error))
    }

    /// `None` if there is no such file.
    pub fn stamp(&self, name: &str) -> Result<Option<Stamp>> {
        Ok(self.stamps([name])?.pop().flatten())
    }

    /// Replaces the file in one step, durably.
    pub fn write(&self, name: &str, contents: Bytes) -> Result<()> {
        let written = block_on(self.store.client.put(&self.path(name)?, contents.into()));
        written.map(drop).map_err(|error| self.fault("writing to", &error))
    }

    /// Writes the file in one step, durably, unless it exists. Returns whether it did.
    /// `false` can also mean that an attempt whose reply was lost created it.
    pub fn create(&self, name: &str, contents: Bytes) -> Result<bool> {
        match block_on(self.store.client.put_opts(&self.path(name)?, contents.into(), PutMode::Create.into())) {
            Ok(_) => Ok(true),
            Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(error) => Err(self.fault("writing to", &error)),
        }
    }

    /// The size of each file, or `None` where it is missing.
    pub fn sizes<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<Option<u64>>> {
        Ok(self.stamps(names)?.into_iter().map(|stamp| Some(stamp?.bytes)).collect())
    }

    fn stamps<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<Vec<Option<Stamp>>> {
        let paths = names.into_iter().map(|name| self.path(name)).collect::<Result<Vec<_>>>()?;
        if let Some(files) = paths.iter().map(|path| self.on_disk(path)).collect::<Option<Vec<_>>>() {
            let stamp = |file: &PathBuf| Ok(local::describe(file)?.as_ref().map(local::stamp));
            return files
                .iter()
                .map(stamp)
                .collect::<io::Result<_>>()
                .map_err(|error| self.fault("reading from", &error));
        }
        let stamp = async |path| unless_missing(self.store.client.head(path).await.map(Stamp::from));
        block_on(stream::iter(&paths).map(stamp).buffered(REQUESTS_AT_ONCE).try_collect())
            .map_err(|error| self.fault("reading from", &error))
    }

    /// In no order. A folder that does not exist is empty.
    pub fn list(&self) -> Result<Vec<Entry>> {
        self.children().map(|(files, _)| files)
    }

    /// Its files, and the names of its folders.
    pub(crate) fn children(&self) -> Result<(Vec<Entry>, Vec<String>)> {
        if let Some(directory) = self.directory() {
            return list_directory(&directory).map_err(|error| self.fault("listing", &error));
        }
        let listing = block_on(self.store.client.list_with_delimiter(Some(&self.path("")?)));
        let listing = listing.map_err(|error| self.fault("listing", &error))?;
        let files = listing.objects.iter().filter_map(|file| file.location.filename()).map(Entry::named);
        Ok((files.collect(), listing.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect()))
    }

    /// A file that is already gone counts as deleted.
    pub fn delete(&self, entries: impl IntoIterator<Item = Entry>) -> Result<()> {
        let mut paths = Vec::new();
        for entry in entries {
            match entry.partial {
                Some(partial) => match std::fs::remove_file(partial.path) {
                    Err(error) if error.kind() != io::ErrorKind::NotFound => {
                        return Err(self.fault("deleting from", &error));
                    }
                    _ => {}
                },
                None => paths.push(self.path(&entry.name)?),
            }
        }
        let delete = || {
            let deleted = self.store.client.delete_stream(stream::iter(paths.clone()).map(Ok).boxed());
            block_on(deleted.map(|outcome| unless_missing(outcome).map(drop)).try_collect())
                .map_err(|error| self.fault("deleting from", &error))
        };
        // MinIO resets a connection after refusing a conditional write on it, and object_store does
        // not repeat a bulk delete, which is a POST.
        delete().or_else(|error| if error.kind == ErrorKind::Passing { delete() } else { Err(error) })
    }

    /// Whether it is a local directory that does not exist. An object store has no such thing.
    pub fn is_absent(&self) -> Result<bool> {
        let exists = self.directory().map_or(Ok(true), |directory| directory.try_exists());
        exists.map(|exists| !exists).map_err(|error| self.fault("looking for", &error))
    }

    /// Object stores have no empty folders. This gives a disk the same look.
    pub fn remove_if_empty(&self) {
        if let Some(directory) = self.directory() {
            // Fails when it has files or does not exist, and both are fine.
            let _ = std::fs::remove_dir(directory);
        } else if let (Some(mount), Ok(path)) = (&self.store.mount, self.path("")) {
            mount.remove_if_empty(&path);
        }
    }

    pub fn is_local(&self) -> bool {
        self.url.scheme() == "file"
    }

    pub(crate) fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}{name}", self.decoded_path())).or_failed(format_args!("naming a file in {self}"))
    }

    /// Where an object of this store is, if that is a disk with one root.
    pub(crate) fn on_disk(&self, path: &Path) -> Option<PathBuf> {
        (cfg!(unix) && self.is_local()).then(|| format!("/{path}").into())
    }

    pub(crate) fn directory(&self) -> Option<PathBuf> {
        self.is_local().then(|| self.url.to_file_path().ok())?
    }

    fn decoded_path(&self) -> std::borrow::Cow<'_, str> {
        percent_decode_str(self.url.path()).decode_utf8_lossy()
    }
}

impl Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_path = self.is_local() || self.store.mount.is_some();
        let bucket = if is_path { "" } else { &self.url[..url::Position::BeforePath] };
        write!(f, "{bucket}{}", self.decoded_path().trim_end_matches('/'))
    }
}

impl Entry {
    pub fn named(name: impl Into<String>) -> Self {
        Self { name: name.into(), partial: None }
    }
}

pub(crate) fn unless_missing<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(error) if is_missing_object(&error) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Its files, and the names of its folders.
pub(crate) fn list_directory(directory: &std::path::Path) -> io::Result<(Vec<Entry>, Vec<String>)> {
    let (mut entries, mut folders) = (Vec::new(), Vec::new());
    visit_directory(directory, |entry| entries.push(entry), |folder| folders.push(folder))?;
    Ok((entries, folders))
}

/// object_store writes a local file as `NAME#N` first, and hides such files from its own listing.
pub(crate) fn visit_directory(
    directory: &std::path::Path,
    mut file: impl FnMut(Entry),
    mut folder: impl FnMut(String),
) -> io::Result<()> {
    for child in local::unless_gone(std::fs::read_dir(directory))?.into_iter().flatten() {
        let child = child?;
        let Ok(name) = child.file_name().into_string() else { continue };
        if child.file_type().is_ok_and(|kind| kind.is_dir()) {
            folder(name);
            continue;
        }
        file(match name.split_once('#').filter(|(_, attempt)| attempt.parse::<u32>().is_ok()) {
            Some((name, _)) => Entry { name: name.to_owned(), partial: Some(Partial { path: child.path() }) },
            None => Entry::named(name),
        });
    }
    Ok(())
}
