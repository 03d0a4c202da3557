//! One call's access to the request memory budget.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::api::error::RequestRejection;
use crate::limits::MAX_MESSAGE_BYTES;
use crate::util::fair_semaphore::{FairSemaphore, Permit, QuotaOwner};

#[derive(Clone)]
pub struct MemoryQuota {
    semaphore: FairSemaphore,
    owner: QuotaOwner,
    /// The permit of an HTTP body that has not been transcoded to gRPC yet.
    http_body_permit: Arc<Mutex<Option<Arc<Permit>>>>,
}

impl MemoryQuota {
    pub(super) fn new(semaphore: FairSemaphore, owner: QuotaOwner) -> Self {
        Self { semaphore, owner, http_body_permit: Arc::default() }
    }

    /// Keeps `permit` until the next [`Self::reserve`], so that copies of an HTTP body stay
    /// accounted for after the body itself is freed.
    pub(in crate::api) fn retain_http_body_permit(&self, permit: Arc<Permit>) {
        *self.http_body_permit.lock() = Some(permit);
    }

    /// Reserves memory for a message of `length` bytes.
    pub(in crate::api) fn reserve(&self, length: usize) -> Result<Permit, RequestRejection> {
        *self.http_body_permit.lock() = None;
        let mut permit = self.semaphore.create_empty_permit(self.owner);
        Self::grow_reservation(&mut permit, length).map(|()| permit)
    }

    /// Grows `permit` to `length` bytes.
    pub(in crate::api) fn grow_reservation(
        permit: &mut Permit,
        length: usize,
    ) -> Result<(), RequestRejection> {
        if length > MAX_MESSAGE_BYTES {
            return Err(RequestRejection::MessageTooLarge(length));
        }
        permit.try_grow_to(length).then_some(()).ok_or(RequestRejection::MemoryExhausted)
    }
}

/// A request extension that admission control fills before the body is first read.
#[derive(Clone, Default)]
pub struct MemoryQuotaSlot(pub Arc<OnceLock<MemoryQuota>>);
