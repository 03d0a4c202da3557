//! The BulkEnroll RPC.

use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::stream;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use tonic_types::StatusExt;
use tracing::{Instrument, Span};

use super::request_stream::{RequestStream, run_while_authorized};
use super::to_proto::convert_all;
use super::{ResponseStream, from_proto};
use crate::api::error::RequestRejection;
use crate::api::middleware::Reservation;
use crate::gallery::ArrivalTime;
use crate::pb;
use crate::pb::bulk_enroll_response::Result as ItemResult;
use crate::service::{AuditAction, EnrollmentOutcome, Error};

type ItemStream = RequestStream<pb::BulkEnrollRequest>;

/// Enrolls items concurrently and responds in order. Dropping the stream aborts all tasks.
pub(super) fn stream_responses(
    mut requests: ItemStream,
    arrival_time: ArrivalTime,
    max_bytes: usize,
) -> ResponseStream<pb::BulkEnrollResponse> {
    // Enough concurrency to keep every worker busy during disk writes, but at most half the queue.
    let capacity = requests.context.service().capacity();
    let (sender, items) =
        mpsc::channel((3 * capacity.worker_count).min(capacity.queue_size.div_ceil(2)));
    let byte_semaphore = Arc::new(Semaphore::new(max_bytes));
    let deadline = requests.deadline;

    // Spawned tasks, so that a client that stops reading responses holds no subject lock.
    let reader = spawn_scoped_task(async move {
        while let Ok(slot) = sender.reserve().await {
            let (item, reservation) = match read_next_item(&mut requests).await {
                Ok(Some(next)) => next,
                Ok(None) => return,
                Err(status) => return slot.send(Err(status)),
            };
            // Large items wait here; otherwise they would exhaust request memory and be rejected.
            let bytes = reservation.as_ref().map_or(0, |permit| permit.amount());
            let byte_permit =
                Arc::clone(&byte_semaphore).acquire_many_owned(bytes.min(max_bytes) as u32);
            let byte_permit = byte_permit.await;
            let pending = match from_proto::convert_enroll_request(item) {
                Ok(request) => requests.context.admit_bulk_enrollment(request, arrival_time).await,
                Err(error) => Err(error),
            };
            // The middleware audits denials only up to the response headers, which are already
            // sent.
            if let Err(Error::PermissionDenied(_)) = pending {
                requests.context.record_denial(AuditAction::Enroll);
            }
            slot.send(Ok(spawn_scoped_task(async move {
                let _permits = (reservation, byte_permit);
                pending?.run().await
            })));
        }
    });

    let results = stream::try_unfold((items, reader), move |(mut items, reader)| async move {
        let Some(item) = deadline.enforce(items.recv()).await? else {
            // A reader panic must not be mistaken for the end of the stream.
            reader.await.map_err(|_| RequestRejection::Panicked)?;
            return Ok::<_, Status>(None);
        };
        let result = deadline.enforce(item?).await?;
        Ok(Some((result.unwrap_or(Err(Error::Interrupted)), (items, reader))))
    });
    let span = Span::current();
    let responses = results.enumerate().map(move |(index, result)| {
        let _span_guard = span.enter();
        Ok(pb::BulkEnrollResponse { index: index as u64, result: Some(to_item_result(result?)) })
    });
    responses.boxed()
}

/// Reads the next item and waits for rate limit quota, so that an import slows instead of failing.
async fn read_next_item(
    items: &mut ItemStream,
) -> Result<Option<(pb::EnrollRequest, Option<Reservation>)>, Status> {
    let Some((message, reservation)) = items.next_message().await? else {
        return Ok(None);
    };
    let item = message.item.unwrap_or_default();
    let quota = items.context.wait_for_quota(item.images.len());
    run_while_authorized(&items.context, &items.shutdown, quota).await?;
    Ok(Some((item, reservation)))
}

/// Spawns `future` in the current request's span. Dropping the handle aborts the task.
fn spawn_scoped_task<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(future.in_current_span()))
}

fn to_item_result(result: Result<EnrollmentOutcome, Error>) -> ItemResult {
    let error = match result {
        Ok(outcome) => return ItemResult::Enrolled(outcome.into()),
        Err(error) => error,
    };
    let status = Status::from(&error);
    ItemResult::Failure(pb::EnrollFailure {
        code: status.code().into(),
        message: status.message().into(),
        reason: status.get_details_error_info().map(|info| info.reason).unwrap_or_default(),
        field: status
            .get_details_bad_request()
            .and_then(|details| details.field_violations.into_iter().next())
            .map(|violation| violation.field)
            .unwrap_or_default(),
        outcomes: match error {
            Error::NoUsablePhoto(outcomes) => convert_all(outcomes),
            _ => Vec::new(),
        },
    })
}
