//! Reads the footer of a Parquet file that is already stored.

use lakeferry_common::{Context, Error, Result};
use object_store::ObjectStoreExt;
use object_store::path::Path;
use parquet::DecodeResult;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataPushDecoder};
use url::Position;

use crate::{Folder, block_on};

impl Folder {
    /// The rows in the Parquet file of `bytes` bytes at `link`: a URL in this bucket,
    /// relative to the folder or absolute.
    pub fn parquet_rows(&self, link: &str, bytes: u64) -> Result<u64> {
        let doing = format!("reading a Parquet footer in {self}");
        let url = self.url().join(link).or_failed(&doing)?;
        if url[Position::BeforeUsername..Position::BeforePath]
            != self.url()[Position::BeforeUsername..Position::BeforePath]
        {
            return Err(Error::failed("the file is in another bucket").context(doing));
        }
        let path = Path::from_url_path(url.path()).or_failed(&doing)?;
        let decoder = ParquetMetaDataPushDecoder::try_new(bytes).or_failed(&doing)?;
        let mut decoder = decoder.with_page_index_policy(PageIndexPolicy::Skip);
        loop {
            match decoder.try_decode().or_failed(&doing)? {
                DecodeResult::Data(footer) => return Ok(footer.file_metadata().num_rows() as u64),
                DecodeResult::NeedsData(ranges) => {
                    for range in ranges {
                        let read = block_on(self.client().get_range(&path, range.clone()));
                        let read = read.map_err(|error| self.fault("reading from", &error))?;
                        decoder.push_range(range, read).or_failed(&doing)?;
                    }
                }
                DecodeResult::Finished => return Err(Error::failed("the file has none").context(doing)),
            }
        }
    }
}
