//! Turns signals into orders. It starts before the configuration is read, so that an early request
//! to reload does not kill the process.

use std::io;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::server::Order;

/// As Fluentd has them. Its SIGCONT and SIGWINCH do nothing here, and kill no process.
const ORDERS: [(SignalKind, fn() -> Order); 6] = [
    (SignalKind::terminate(), || Order::Retire),
    (SignalKind::interrupt(), || Order::Stop),
    (SignalKind::quit(), || Order::Stop),
    (SignalKind::hangup(), || Order::Reload(None)),
    (SignalKind::user_defined2(), || Order::Reload(None)),
    (SignalKind::user_defined1(), || Order::Flush),
];

pub fn listen() -> io::Result<mpsc::UnboundedReceiver<Order>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
    let (orders, inbox) = mpsc::unbounded_channel();
    for (kind, order) in ORDERS {
        let (mut signals, orders) = (runtime.block_on(async { signal(kind) })?, orders.clone());
        runtime.spawn(async move {
            while signals.recv().await.is_some() && orders.send(order()).is_ok() {}
        });
    }
    crate::threads::spawn_essential("signals", move || runtime.block_on(std::future::pending()))?;
    Ok(inbox)
}
