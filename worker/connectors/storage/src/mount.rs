//! A store that a connector brings, for a [`Folder`](crate::Folder) to sit on.

use object_store::ObjectStore;
use object_store::path::Path;

/// An error whose source is a [`lakeferry_common::Error`] keeps that one's kind and words.
pub trait Mount: ObjectStore {
    /// For stores in which a directory outlasts its files. It blocks, and failing is fine.
    fn remove_if_empty(&self, directory: &Path);
}
