//! The request side of a streaming RPC.

use tokio_util::sync::CancellationToken;
use tonic::{Request, Status, Streaming};

use crate::api::error::RequestRejection;
use crate::api::middleware::{Deadline, Reservation, ReservationQueue};
use crate::service::RequestContext;

/// A stream of request messages, each with its memory reservation.
pub(super) struct RequestStream<T> {
    pub context: RequestContext,
    messages: Streaming<T>,
    reservations: ReservationQueue,
    pub deadline: Deadline,
    pub shutdown: CancellationToken,
}

impl<T> RequestStream<T> {
    pub fn new(request: Request<Streaming<T>>, shutdown: CancellationToken) -> Self {
        let (_, mut extensions, messages) = request.into_parts();
        let expect_message = "set by admission control";
        Self {
            context: extensions.remove().expect(expect_message),
            messages,
            reservations: extensions.remove().expect(expect_message),
            deadline: extensions.remove().expect(expect_message),
            shutdown,
        }
    }

    /// Reads the next message. Admission charged the first one to the rate limit; the reader must
    /// charge the others.
    pub async fn next_message(&mut self) -> Result<Option<(T, Option<Reservation>)>, Status> {
        let message = run_while_authorized(&self.context, &self.shutdown, self.messages.message());
        let message = message.await??;
        Ok(message.map(|message| (message, self.reservations.pop_oldest())))
    }
}

/// Awaits `future`, but fails if the key is revoked or shutdown starts, so that an open stream does
/// not block the drain.
pub(super) async fn run_while_authorized<T>(
    context: &RequestContext,
    shutdown: &CancellationToken,
    future: impl Future<Output = T>,
) -> Result<T, Status> {
    tokio::select! {
        biased;
        output = shutdown.run_until_cancelled(future) => {
            context.check_key_active()?;
            Ok(output.ok_or(RequestRejection::ShuttingDown)?)
        }
        error = context.wait_for_revocation() => Err(error.into()),
    }
}
