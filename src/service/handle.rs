//! Access to the service for listeners that start before it does.

use std::sync::Arc;

use tokio::sync::watch;

use super::Service;

/// A shared handle to a service that may not have started yet.
#[derive(Clone)]
pub struct ServiceHandle(watch::Receiver<Option<Arc<Service>>>);

impl ServiceHandle {
    /// Returns a handle and the function that fills it. Dropping the function signals a failed
    /// startup.
    pub fn pending() -> (Self, impl FnOnce(Arc<Service>)) {
        let (sender, receiver) = watch::channel(None);
        let publish = move |service| drop(sender.send_replace(Some(service)));
        (Self(receiver), publish)
    }

    pub(crate) fn try_get(&self) -> Option<Arc<Service>> {
        self.0.borrow().clone()
    }

    /// Waits for the service, or returns `None` if startup failed.
    pub(crate) async fn wait_until_started(&self) -> Option<Arc<Service>> {
        let mut receiver = self.0.clone();
        receiver.wait_for(Option::is_some).await.ok()?.clone()
    }
}
