//! A counting semaphore that no single unprivileged owner can exhaust.

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The identity that permits are charged to: an API key or a client address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QuotaOwner {
    id: u64,
    is_privileged: bool,
}

impl QuotaOwner {
    /// Creates an owner that is subject to the fairness limit.
    pub fn new(name: impl Hash) -> Self {
        Self { id: BuildHasherDefault::<DefaultHasher>::new().hash_one(name), is_privileged: false }
    }

    /// Creates an owner that may acquire all permits.
    pub fn privileged(name: impl Hash) -> Self {
        Self { is_privileged: true, ..Self::new(name) }
    }
}

/// A semaphore for queue slots, bytes or connections. Clones share the permits.
///
/// An owner can acquire more only while it holds fewer permits than are available. A greedy owner
/// therefore gets about half, a second one half of the rest, and a new owner still gets some.
#[derive(Clone)]
pub struct FairSemaphore(Arc<SharedState>);

struct SharedState {
    counts: Mutex<PermitCounts>,
    released: Notify,
}

struct PermitCounts {
    available: usize,
    held_by_owner: HashMap<QuotaOwner, usize>,
}

impl FairSemaphore {
    pub fn new(size: usize) -> Self {
        let counts = PermitCounts { available: size, held_by_owner: HashMap::new() };
        Self(Arc::new(SharedState { counts: Mutex::new(counts), released: Notify::new() }))
    }

    pub fn available_permits(&self) -> usize {
        self.0.counts.lock().available
    }

    /// Creates a permit with an amount of zero, for use with [`Permit::try_grow_to`].
    pub fn create_empty_permit(&self, owner: QuotaOwner) -> Permit {
        Permit { semaphore: self.clone(), owner, amount: 0 }
    }

    /// Acquires `amount` without waiting, if availability and the fairness limit allow it.
    pub fn try_acquire(&self, owner: QuotaOwner, amount: usize) -> Option<Permit> {
        let mut permit = self.create_empty_permit(owner);
        permit.try_grow_to(amount).then_some(permit)
    }

    /// Waits until `owner` can acquire one permit.
    pub async fn acquire_one(&self, owner: QuotaOwner) -> Permit {
        loop {
            let released = self.0.released.notified();
            if let Some(permit) = self.try_acquire(owner, 1) {
                return permit;
            }
            released.await;
        }
    }
}

/// An amount acquired from a [`FairSemaphore`], released on drop.
pub struct Permit {
    semaphore: FairSemaphore,
    owner: QuotaOwner,
    amount: usize,
}

impl Permit {
    pub fn amount(&self) -> usize {
        self.amount
    }

    /// Grows the permit to `total`. Returns false if availability or the fairness limit prevents
    /// it.
    #[must_use]
    pub fn try_grow_to(&mut self, total: usize) -> bool {
        let additional = total.saturating_sub(self.amount);
        if additional == 0 {
            return true;
        }
        let PermitCounts { available, held_by_owner } = &mut *self.semaphore.0.counts.lock();
        let owned = held_by_owner.get(&self.owner).copied().unwrap_or(0);
        let is_granted =
            additional <= *available && (owned < *available || self.owner.is_privileged);
        if is_granted {
            *available -= additional;
            held_by_owner.insert(self.owner, owned + additional);
            self.amount = total;
        }
        is_granted
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        if self.amount == 0 {
            return;
        }
        let PermitCounts { available, held_by_owner } = &mut *self.semaphore.0.counts.lock();
        *available += self.amount;
        if let Some(owned) = held_by_owner.remove(&self.owner).filter(|&owned| owned > self.amount)
        {
            held_by_owner.insert(self.owner, owned - self.amount);
        }
        self.semaphore.0.released.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_owner_acquires_half_of_remaining_permits() {
        let semaphore = FairSemaphore::new(64);
        let acquire_all =
            |owner| std::iter::from_fn(|| semaphore.try_acquire(owner, 1)).collect::<Vec<_>>();
        let permits =
            [QuotaOwner::new(1), QuotaOwner::new(2), QuotaOwner::privileged(3)].map(acquire_all);
        assert_eq!(permits.each_ref().map(Vec::len), [32, 16, 16]);

        drop(permits);
        assert_eq!(semaphore.available_permits(), 64);
        assert!(semaphore.0.counts.lock().held_by_owner.is_empty());
    }
}
