//! State for each namespace that is at work, and none for an idle one.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use penstock_backend::NamespaceId;

pub(crate) struct Tenants<T> {
    all: Mutex<HashMap<NamespaceId, Arc<T>>>,
    make: fn() -> T,
}

impl<T> Tenants<T> {
    pub fn new(make: fn() -> T) -> Self {
        Self { all: Mutex::default(), make }
    }

    /// The same one for as long as anyone holds it.
    pub fn of(&self, namespace: NamespaceId) -> Arc<T> {
        let mut all = self.all.lock();
        if all.len() == all.capacity() {
            all.retain(|_, state| Arc::strong_count(state) > 1);
            let kept = all.len();
            all.reserve(kept);
        }
        all.entry(namespace).or_insert_with(|| Arc::new((self.make)())).clone()
    }
}
