//! Stopping work that blocks.

use tokio_util::sync::CancellationToken;

use crate::{Error, Result};

/// Set when a lease ends or the process stops. Blocking code checks it a few times a second.
#[derive(Clone, Debug, Default)]
pub struct Cancel(CancellationToken);

impl Cancel {
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Cancelled with this one, but can also be cancelled alone.
    pub fn child(&self) -> Self {
        Self(self.0.child_token())
    }

    pub fn check(&self) -> Result<()> {
        if self.0.is_cancelled() { Err(Error::cancelled()) } else { Ok(()) }
    }

    pub async fn cancelled(&self) {
        self.0.cancelled().await;
    }

    /// Runs `work` unless cancelled first.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T> {
        self.0.run_until_cancelled(work).await.ok_or_else(Error::cancelled)
    }
}
