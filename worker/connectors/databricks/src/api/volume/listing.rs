//! Lists a volume's directories, which the Files API does one at a time and in pages.

use chrono::DateTime;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, Result};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;

use super::files::endpoint;
use super::{REQUESTS_AT_ONCE, Volumes, wrap};
use crate::api::client::Call;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Page {
    contents: Vec<Child>,
    next_page_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Child {
    path: String,
    is_directory: bool,
    file_size: u64,
    /// In milliseconds.
    last_modified: i64,
}

impl Volumes {
    /// A directory that does not exist is empty.
    pub(super) async fn children(self, directory: Path) -> Result<ListResult> {
        let mut listing =
            ListResult { common_prefixes: Vec::new(), objects: Vec::new(), extensions: Default::default() };
        let mut target = endpoint("directories", &directory);
        loop {
            let answer = self.send(Call::new(Method::GET, &target)).await?;
            if answer.status == 404 {
                return Ok(listing);
            }
            let page: Page = self.client.accept(answer).and_then(|answer| answer.json()).map_err(wrap)?;
            for child in page.contents {
                // Databricks may spell the volume in another case than it was asked in.
                let name = child.path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
                let location = Path::parse(format!("{directory}/{name}"))?;
                if child.is_directory {
                    listing.common_prefixes.extend(Some(location).filter(|location| *location != directory));
                } else {
                    let last_modified = DateTime::from_timestamp_millis(child.last_modified).unwrap_or_default();
                    let size = child.file_size;
                    listing.objects.push(ObjectMeta { location, last_modified, size, e_tag: None, version: None });
                }
            }
            let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) else { return Ok(listing) };
            let token = utf8_percent_encode(&token, NON_ALPHANUMERIC);
            target = format!("{}?page_token={token}", endpoint("directories", &directory));
        }
    }

    /// The files at any depth, in the order of their paths, as other stores give them.
    pub(super) async fn walk(self, top: Path) -> Result<Vec<ObjectMeta>> {
        let (mut files, mut directories) = (Vec::new(), vec![top]);
        while !directories.is_empty() {
            let level =
                stream::iter(std::mem::take(&mut directories)).map(|directory| self.clone().children(directory));
            for listing in level.buffer_unordered(REQUESTS_AT_ONCE).try_collect::<Vec<_>>().await? {
                files.extend(listing.objects);
                directories.extend(listing.common_prefixes);
            }
        }
        files.sort_by(|a, b| a.location.cmp(&b.location));
        Ok(files)
    }
}
