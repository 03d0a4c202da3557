//! The remote end of a connection, and its idle state.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

use crate::util::fair_semaphore::QuotaOwner;

/// A request extension that identifies the client. Clones refer to the same connection.
#[derive(Clone)]
pub(super) struct Peer {
    /// The IPv4 address, or the IPv6 /64 prefix, because a host can use any address in its prefix.
    pub network: IpAddr,
    /// The number of authenticated calls whose response has not started.
    active_calls: watch::Sender<usize>,
}

impl Peer {
    pub fn new(address: IpAddr) -> Self {
        let network = match address.to_canonical() {
            IpAddr::V6(host) => Ipv6Addr::from_bits(host.to_bits() >> 64 << 64).into(),
            address => address,
        };
        let active_calls = watch::Sender::new(0);
        Self { network, active_calls }
    }

    pub fn from_extensions(extensions: &http::Extensions) -> &Self {
        extensions.get().expect("the listener inserts a Peer into every request")
    }

    pub fn quota_owner(&self) -> QuotaOwner {
        QuotaOwner::new(self.network)
    }

    /// Marks the connection as active until the guard is dropped.
    pub fn mark_active(&self) -> ActiveCallGuard {
        self.active_calls.send_modify(|active_calls| *active_calls += 1);
        ActiveCallGuard(self.active_calls.clone())
    }

    pub fn reset_idle_timer(&self) {
        self.active_calls.send_modify(|_| {});
    }

    /// Waits until the connection has been inactive for `idle_timeout`.
    pub async fn wait_until_idle(&self, idle_timeout: Duration) {
        let mut active_calls = self.active_calls.subscribe();
        while timeout(idle_timeout, active_calls.changed()).await.is_ok()
            || *active_calls.borrow() > 0
        {}
    }
}

pub(super) struct ActiveCallGuard(watch::Sender<usize>);

impl Drop for ActiveCallGuard {
    fn drop(&mut self) {
        self.0.send_modify(|active_calls| *active_calls -= 1);
    }
}
