//! The values of the `auto` settings under a memory limit.

const MIB: usize = 1 << 20;

/// An idle server with the default models and no worker.
const BASE_BYTES: usize = 128 * MIB;
/// One worker's sessions and activations.
const WORKER_BYTES: usize = 32 * MIB;
/// The read buffer of a connection that has sent an incomplete header or frame, and its TLS state.
const CONNECTION_BYTES: usize = 320 << 10;
/// The peak memory for each reserved byte of a request: the HTTP body, its parsed form, and the
/// gRPC message made from that.
const REQUEST_PEAK_FACTOR: usize = 3;

const MAX_REQUEST_MIB: usize = 1024;
const MAX_DECODE_MIB: usize = 1024;
const MAX_CONNECTIONS: usize = 4096;
/// Enough for camera frames, even if no memory remains under the limit.
const MIN_POOL_MIB: usize = 8;
const MIN_CONNECTIONS: usize = 32;

/// The allocation of a memory limit to the server's pools.
///
/// Of the memory left after the models and the workers, requests get 60% at their peak, decoding
/// 20% and connections 10%. The remainder, including any excess over the maximums, is left for the
/// index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryBudget {
    /// The default of `request_memory_mib`.
    pub request_memory_mib: usize,
    /// The default of `decode_memory_mib`.
    pub decode_memory_mib: usize,
    /// The default of `connections`.
    pub connections: usize,
}

impl MemoryBudget {
    /// Divides `limit_bytes` for a server with `worker_count` workers.
    pub fn new(limit_bytes: usize, worker_count: usize) -> Self {
        let tenth = limit_bytes.saturating_sub(BASE_BYTES + worker_count * WORKER_BYTES) / 10;
        Self {
            request_memory_mib: (6 * tenth / REQUEST_PEAK_FACTOR / MIB)
                .clamp(MIN_POOL_MIB, MAX_REQUEST_MIB),
            decode_memory_mib: (2 * tenth / MIB).clamp(MIN_POOL_MIB, MAX_DECODE_MIB),
            connections: (tenth / CONNECTION_BYTES).clamp(MIN_CONNECTIONS, MAX_CONNECTIONS),
        }
    }

    /// Returns the maximum worker count for `auto`: as many as fit in an eighth of `limit_bytes`.
    pub fn compute_max_workers(limit_bytes: usize) -> usize {
        (limit_bytes / 8 / WORKER_BYTES).max(1)
    }

    /// Whether the workers, the requests at their peak and decoding together fit in `limit_bytes`.
    pub fn fits_limit(
        limit_bytes: usize,
        worker_count: usize,
        request_mib: usize,
        decode_mib: usize,
    ) -> bool {
        let pool_bytes = (REQUEST_PEAK_FACTOR * request_mib + decode_mib) * MIB;
        BASE_BYTES + worker_count * WORKER_BYTES + pool_bytes <= limit_bytes
    }

    /// Whether `limit_bytes` lowers the memory for requests below its maximum.
    pub(super) fn is_constrained(limit_bytes: usize) -> bool {
        Self::new(limit_bytes, 1).request_memory_mib < MAX_REQUEST_MIB
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peak_use_fits_in_limit() {
        for limit in (256..=16_384).step_by(64).map(|mib| mib * MIB) {
            let worker_count = MemoryBudget::compute_max_workers(limit);
            let budget = MemoryBudget::new(limit, worker_count);
            let remaining_bytes = limit - budget.connections * CONNECTION_BYTES;
            let (request_mib, decode_mib) = (budget.request_memory_mib, budget.decode_memory_mib);
            assert!(
                MemoryBudget::fits_limit(remaining_bytes, worker_count, request_mib, decode_mib),
                "{budget:?} exceeds {limit} bytes"
            );
        }
    }

    #[test]
    fn largest_message_fits_under_512_mib() {
        assert_eq!(
            MemoryBudget::new(512 * MIB, 2).request_memory_mib * MIB,
            crate::limits::MAX_MESSAGE_BYTES
        );
    }

    #[test]
    fn unlimited_memory_gives_maximums() {
        let expected =
            MemoryBudget { request_memory_mib: 1024, decode_memory_mib: 1024, connections: 4096 };
        assert_eq!(MemoryBudget::new(usize::MAX, 64), expected);
    }
}
