//! The limit on memory for image decoding, shared by all workers.

use parking_lot::{Condvar, Mutex};

use super::ImageError;
use crate::resources::detect_memory_limit;

/// A blocking semaphore that counts the bytes of decoded images.
pub struct DecodeMemoryBudget {
    limit_bytes: usize,
    /// The limit for one image: the larger of `limit_bytes` and a quarter of the process's limit.
    max_image_bytes: usize,
    reserved_bytes: Mutex<usize>,
    released: Condvar,
}

/// Bytes of a [`DecodeMemoryBudget`], released on drop.
pub(super) struct MemoryReservation<'a> {
    budget: &'a DecodeMemoryBudget,
    bytes: usize,
}

impl DecodeMemoryBudget {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            max_image_bytes: limit_bytes.max(detect_memory_limit() / 4),
            reserved_bytes: Mutex::new(0),
            released: Condvar::new(),
        }
    }

    /// Blocks until `bytes` are available. An image that exceeds `limit_bytes` is decoded alone.
    pub(super) fn reserve_bytes(&self, bytes: usize) -> Result<MemoryReservation<'_>, ImageError> {
        if bytes > self.max_image_bytes {
            return Err(ImageError::TooMuchMemory {
                required_mib: bytes >> 20,
                max_mib: self.max_image_bytes >> 20,
            });
        }
        let bytes = bytes.min(self.limit_bytes);
        let mut total = self.reserved_bytes.lock();
        self.released.wait_while(&mut total, |total| *total + bytes > self.limit_bytes);
        *total += bytes;
        Ok(MemoryReservation { budget: self, bytes })
    }
}

impl Drop for MemoryReservation<'_> {
    fn drop(&mut self) {
        *self.budget.reserved_bytes.lock() -= self.bytes;
        self.budget.released.notify_all();
    }
}
