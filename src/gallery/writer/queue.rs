//! The write operation trait and the writer's queue.

use std::time::Instant;

use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::gallery::Error;
use crate::gallery::context::GalleryContext;
use crate::gallery::store::WriteBatch;
use crate::gallery::types::state::ErasureDigest;

/// What a write does to stored data.
#[derive(Clone, Copy, PartialEq)]
pub enum WriteEffect {
    Adds,
    /// Revokes access, so it may use the reserve on a full disk.
    Revokes,
    /// The overwritten bytes are removed from all files before the result is sent.
    Replaces,
    /// Both `Revokes` and `Replaces`.
    Erases,
}

impl WriteEffect {
    pub fn may_use_reserve(self) -> bool {
        matches!(self, Self::Revokes | Self::Erases)
    }

    pub fn needs_wal_truncation(self) -> bool {
        matches!(self, Self::Replaces | Self::Erases)
    }
}

/// A change to the gallery.
pub trait WriteOperation: Send + Sync + 'static {
    type Output: Send + Sync;

    const EFFECT: WriteEffect = WriteEffect::Adds;

    /// [`Self::EFFECT`], unless the effect depends on the write's arguments.
    fn effect(&self) -> WriteEffect {
        Self::EFFECT
    }

    /// The collection and id of the only subject affected. With `None`, the write is committed
    /// alone.
    fn subject(&self) -> Option<(&str, &str)> {
        None
    }

    /// Identifies the erased object, which in-flight enrollments must not recreate.
    fn erasure_digest(&self) -> Option<ErasureDigest> {
        None
    }

    /// Applies the change. It is called again if its batch is rolled back.
    fn apply(
        &self,
        batch: &mut WriteBatch,
        context: &GalleryContext,
    ) -> impl Future<Output = Result<Self::Output, Error>> + Send;

    /// Called once the change is durable.
    fn on_commit(&self, _output: &Self::Output, _context: &GalleryContext) {}
}

/// A type-erased write operation with its result channel.
pub trait WriteJob: Send + Sync {
    fn effect(&self) -> WriteEffect;
    fn subject(&self) -> Option<(&str, &str)>;
    /// Fails only if the batch must be aborted.
    fn apply<'a>(
        &'a mut self,
        batch: &'a mut WriteBatch,
        context: &'a GalleryContext,
    ) -> BoxFuture<'a, Result<(), Error>>;
    fn on_commit(&self, context: &GalleryContext);
    fn send_result(self: Box<Self>, context: &GalleryContext, batch: Result<(), Error>);
}

type WriteResult<W> = Result<<W as WriteOperation>::Output, Error>;

struct PendingWrite<W: WriteOperation> {
    operation: W,
    result: WriteResult<W>,
    result_sender: oneshot::Sender<WriteResult<W>>,
}

/// Returns a job for the writer and a future of its result.
pub fn create_job<W: WriteOperation>(
    operation: W,
) -> (Box<dyn WriteJob>, impl Future<Output = WriteResult<W>>) {
    let (result_sender, receiver) = oneshot::channel();
    let job = PendingWrite { operation, result: Err(Error::Closed), result_sender };
    let result = async { receiver.await.map_err(|_| Error::Closed)? };
    (Box::new(job), result)
}

impl<W: WriteOperation> PendingWrite<W> {
    /// A deletion that lacked `force` erased nothing, so it must not abort enrollments.
    fn get_erasure_digest(&self) -> Option<ErasureDigest> {
        let is_rejected = matches!(self.result, Err(Error::ForceRequired(_)));
        self.operation.erasure_digest().filter(|_| !is_rejected)
    }
}

impl<W: WriteOperation> WriteJob for PendingWrite<W> {
    fn effect(&self) -> WriteEffect {
        self.operation.effect()
    }

    fn subject(&self) -> Option<(&str, &str)> {
        self.operation.subject()
    }

    fn apply<'a>(
        &'a mut self,
        batch: &'a mut WriteBatch,
        context: &'a GalleryContext,
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async {
            self.result = match self.operation.apply(batch, context).await {
                Err(error) if !error.is_rejection() => return Err(error),
                result => result,
            };
            // Publish even after a rejection: the subject may be unknown only because its
            // enrollment is in flight.
            match self.get_erasure_digest() {
                Some(digest) => batch.publish_erasure_notice(digest).await,
                None => Ok(()),
            }
        })
    }

    fn on_commit(&self, context: &GalleryContext) {
        if let Ok(output) = &self.result {
            self.operation.on_commit(output, context);
        }
    }

    fn send_result(self: Box<Self>, context: &GalleryContext, batch: Result<(), Error>) {
        if let Some(digest) = self.get_erasure_digest() {
            context.erasures.record(digest, Instant::now());
        }
        self.result_sender.send(batch.and(self.result)).ok();
    }
}

/// A handle to the writer, which stops when all clones are dropped.
#[derive(Clone)]
pub struct WriteQueue {
    pub sender: mpsc::Sender<Box<dyn WriteJob>>,
    pub stop: CancellationToken,
    pub stopped: CancellationToken,
}

impl WriteQueue {
    /// Waits until `write` is durable and in the index.
    pub async fn submit<W: WriteOperation>(&self, operation: W) -> WriteResult<W> {
        let (job, result) = create_job(operation);
        self.sender.send(job).await.map_err(|_| Error::Closed)?;
        result.await
    }

    pub fn is_open(&self) -> bool {
        !self.sender.is_closed()
    }

    /// Waits until the queued writes are complete and the data directory is unlocked.
    pub async fn close(&self) {
        self.stop.cancel();
        self.stopped.cancelled().await;
    }
}
