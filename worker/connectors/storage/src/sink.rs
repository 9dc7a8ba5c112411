//! What the Parquet encoder writes to: an [`Upload`], with the footer held back for one amendment.
//!
//! The library declares IEEE 754 total order for float columns, and has no setting for it. Readers
//! from before that order, such as deltalake 1.0, then refuse the whole file. Our bounds never hold
//! NaN, so they are as true under the type-defined order that every reader knows.

use std::io::{self, Write};

use lakeferry_common::{Error, Result};

use crate::upload::Upload;

/// The two `ColumnOrder` values, in Thrift's compact protocol.
const TYPE_DEFINED_ORDER: [u8; 3] = [0x1C, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2C, 0, 0];
/// After the list of orders, which is the footer's last field: a stop byte, the footer's length and `PAR1`.
const BYTES_AFTER_ORDERS: usize = 9;

pub struct Sink {
    upload: Upload,
    held: Option<Vec<u8>>,
    failure: Option<Error>,
}

impl Sink {
    pub fn new(upload: Upload) -> Self {
        Self { upload, held: None, failure: None }
    }

    /// Why a write failed. `io::Error` loses the kind on its way through the encoder.
    pub fn failure(&self) -> Option<Error> {
        self.failure.clone()
    }

    /// Keeps all that is written from now on for [`Self::finish`].
    pub fn hold_footer(&mut self) {
        self.held = Some(Vec::new());
    }

    /// Returns once the file, which has `leaves` columns, is durable.
    pub fn finish(&mut self, leaves: usize) -> Result<()> {
        let mut footer = self.held.take().unwrap_or_default();
        let orders_end = footer.len().saturating_sub(BYTES_AFTER_ORDERS);
        for order in footer[..orders_end].as_rchunks_mut().1.iter_mut().rev().take(leaves) {
            match *order {
                TYPE_DEFINED_ORDER | TOTAL_ORDER => *order = TYPE_DEFINED_ORDER,
                _ => return Err(Error::failed("the Parquet footer does not end in its column orders")),
            }
        }
        self.upload.write(&footer)?;
        self.upload.finish()
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.held {
            Some(held) => held.extend_from_slice(bytes),
            None if self.failure.is_none() => self.failure = self.upload.write(bytes).err(),
            None => {}
        }
        self.failure().map_or(Ok(bytes.len()), |failure| Err(io::Error::other(failure)))
    }

    /// An upload's parts have one size, so there is nothing to send early.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
