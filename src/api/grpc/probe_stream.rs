//! IdentifyStream and VerifyStream: a probe with one frame per message.

use tonic::Status;

use super::from_proto;
use super::request_stream::RequestStream;
use crate::pb;
use crate::service::{Error, MatchQuery, ProbeResult, ProbeStream};

/// Reads frames until the result is final or the client closes the stream.
pub(super) async fn run_probe_stream<T>(
    mut requests: RequestStream<T>,
    split_message: impl Fn(T) -> (MatchQuery, Option<pb::Image>),
) -> Result<ProbeResult, Status> {
    let mut query = None;
    let mut probe_stream: Option<ProbeStream> = None;
    while let Some((message, _reservation)) = requests.next_message().await? {
        if query.is_some() {
            requests.context.try_consume_quota()?;
        }
        let (message_query, image) = split_message(message);
        let query = query.get_or_insert(message_query);
        // A message may contain only the query.
        let Some(image) = image.map(from_proto::convert_image).transpose()? else {
            continue;
        };
        let updated = match probe_stream {
            None => requests.context.start_probe_stream(query.clone(), image).await?,
            Some(probe_stream) => probe_stream.push_frame(image).await?,
        };
        if updated.is_complete() {
            return Ok(updated.into_result());
        }
        probe_stream = Some(updated);
    }
    let probe_stream = probe_stream
        .ok_or_else(|| Error::invalid("image", "is missing from every message of the stream"))?;
    Ok(probe_stream.into_result())
}
