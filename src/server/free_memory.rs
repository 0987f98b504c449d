//! Returns freed memory to the system. The allocator does that only while it is used, so not once the gateway is idle.

use std::time::Duration;

const INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn return_periodically() {
    loop {
        mimalloc::collect(true);
        tokio::time::sleep(INTERVAL).await;
    }
}
