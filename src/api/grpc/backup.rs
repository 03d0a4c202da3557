//! The Backup RPC.

use futures_util::stream;
use futures_util::{StreamExt, TryStreamExt};
use tonic::Status;

use super::ResponseStream;
use crate::gallery::BackupSession;
use crate::pb;
use crate::service::{Error, RequestContext};

/// Well below the default 4 MiB message limit of most clients.
const MAX_CHUNK_BYTES: usize = 1 << 20;

/// Streams the backup with backpressure, and rechecks the key before each block.
pub(super) fn stream_chunks(
    context: RequestContext,
    backup: BackupSession,
) -> ResponseStream<pb::BackupResponse> {
    let blocks = stream::try_unfold((context, backup), |(context, mut backup)| async move {
        context.check_key_active()?;
        let block = backup.read_next_block().await.map_err(Error::from)?;
        Ok::<_, Status>(block.map(|block| (block, (context, backup))))
    });
    let chunks = blocks.map_ok(|block: Vec<u8>| {
        let responses = block
            .chunks(MAX_CHUNK_BYTES)
            .map(|chunk| Ok(pb::BackupResponse { data: chunk.to_vec() }));
        stream::iter(responses.collect::<Vec<_>>())
    });
    chunks.try_flatten().boxed()
}
