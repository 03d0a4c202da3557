//! A request body that reserves memory for each message as soon as its length prefix arrives.
//!
//! gRPC sends no `content-length`; each message starts with a flag byte and a 32-bit length.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use http_body::Frame;
use parking_lot::Mutex;
use tokio::time::{Sleep, sleep};
use tonic::Status;

use super::MemoryQuota;
use crate::api::error::RequestRejection;
use crate::util::fair_semaphore::Permit;

/// The overhead of a reservation. A unary call queues one for each message that it discards.
const MIN_QUEUED_MESSAGE_BYTES: usize = 128;

/// The memory permit of one message, released when the last reference is dropped.
pub type Reservation = Arc<Permit>;

/// The memory reserved for a call's messages, oldest first.
#[derive(Clone, Default)]
pub struct ReservationQueue(Arc<Mutex<VecDeque<Reservation>>>);

impl ReservationQueue {
    /// Removes the oldest reservation. A stream drops it after processing that message.
    pub fn pop_oldest(&self) -> Option<Reservation> {
        self.0.lock().pop_front()
    }
}

pub(super) struct MeteredBody {
    body: Body,
    memory_quota: MemoryQuota,
    reservations: ReservationQueue,
    /// The received part of the next message's length prefix.
    prefix: Vec<u8>,
    /// The unreceived length of the current message.
    remaining_bytes: usize,
    /// tonic reuses the buffer of the largest message so far, and never shrinks it.
    largest_reservation: Option<Reservation>,
    /// The timeout for a message's prefix, and then again for its payload.
    message_timeout: Duration,
    /// Started when the body first returns `Pending`.
    timer: Option<Pin<Box<Sleep>>>,
    /// Resolves when the key is revoked, which aborts the upload.
    revocation: Fuse<BoxFuture<'static, Status>>,
}

impl MeteredBody {
    pub fn new(
        body: Body,
        memory_quota: MemoryQuota,
        reservations: ReservationQueue,
        message_timeout: Duration,
        revocation: BoxFuture<'static, Status>,
    ) -> Self {
        Self {
            body,
            memory_quota,
            reservations,
            prefix: Vec::new(),
            remaining_bytes: 0,
            largest_reservation: None,
            message_timeout,
            timer: None,
            revocation: revocation.fuse(),
        }
    }

    fn meter_chunk(&mut self, mut data: &[u8]) -> Result<(), RequestRejection> {
        loop {
            let payload_length = self.remaining_bytes.min(data.len());
            self.remaining_bytes -= payload_length;
            if payload_length > 0 && self.remaining_bytes == 0 {
                self.timer = None;
            }
            let Some((&byte, rest)) = data[payload_length..].split_first() else {
                return Ok(());
            };
            data = rest;
            self.prefix.push(byte);
            if let [_flag, a, b, c, d] = self.prefix[..] {
                self.prefix.clear();
                self.remaining_bytes = u32::from_be_bytes([a, b, c, d]) as usize;
                self.timer = None;
                let reserved = self.reserve_message(self.remaining_bytes)?;
                self.reservations.0.lock().push_back(reserved);
            }
        }
    }

    fn reserve_message(&mut self, mut length: usize) -> Result<Reservation, RequestRejection> {
        if !self.reservations.0.lock().is_empty() {
            length = length.max(MIN_QUEUED_MESSAGE_BYTES);
        }
        if let Some(largest) =
            self.largest_reservation.as_ref().filter(|largest| length < largest.amount())
        {
            let is_in_use = Arc::strong_count(largest) > 1;
            return if is_in_use {
                self.memory_quota.reserve(length).map(Arc::new)
            } else {
                Ok(Arc::clone(largest))
            };
        }
        self.largest_reservation = None;
        let reservation = Arc::new(self.memory_quota.reserve(length)?);
        Ok(Arc::clone(self.largest_reservation.insert(reservation)))
    }
}

impl http_body::Body for MeteredBody {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        let Poll::Ready(frame) = Pin::new(&mut self.body).poll_frame(context) else {
            let message_timeout = self.message_timeout;
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(message_timeout)));
            if timer.poll_unpin(context).is_ready() {
                return Poll::Ready(Some(Err(
                    RequestRejection::BodyTimeout(message_timeout).into()
                )));
            }
            return self.revocation.poll_unpin(context).map(|status| Some(Err(status)));
        };
        Poll::Ready(frame.map(|frame| {
            let frame = frame.map_err(|error| Status::from_error(error.into_inner()))?;
            if let Some(data) = frame.data_ref() {
                self.meter_chunk(data)?;
            }
            Ok(frame)
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::fair_semaphore::{FairSemaphore, QuotaOwner};

    #[test]
    fn reservations_are_independent_of_chunk_size() {
        let stream =
            [&[0, 0, 0, 0, 200][..], &[9; 200], &[0; 5], &[0, 0, 0, 0, 150], &[9; 150]].concat();
        let expected_sizes = [200, MIN_QUEUED_MESSAGE_BYTES, 150];
        let total_size = expected_sizes.iter().sum();
        for chunk_size in 1..=stream.len() {
            let (semaphore, reservations) =
                (FairSemaphore::new(total_size), ReservationQueue::default());
            let memory_quota = MemoryQuota::new(semaphore.clone(), QuotaOwner::privileged(()));
            let revocation = std::future::pending().boxed();
            let mut body = MeteredBody::new(
                Body::empty(),
                memory_quota,
                reservations.clone(),
                Duration::MAX,
                revocation,
            );
            stream.chunks(chunk_size).for_each(|chunk| body.meter_chunk(chunk).unwrap());
            assert!(matches!(
                body.meter_chunk(&[0, 0, 0, 0, 1]),
                Err(RequestRejection::MemoryExhausted)
            ));

            let sizes =
                std::iter::from_fn(|| reservations.pop_oldest()).map(|permit| permit.amount());
            assert_eq!(sizes.collect::<Vec<_>>(), expected_sizes);
            assert_eq!(semaphore.available_permits(), total_size - 200);
            drop(body);
            assert_eq!(semaphore.available_permits(), total_size);
        }
    }
}
