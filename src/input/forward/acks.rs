//! The acks that a connection owes, and its half-close after the last of them.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};

use crate::intake::Receipt;

/// Jobs whose acks are not written yet. Reading pauses beyond this.
const MAX_OWED: u32 = 32;

/// Acks, and what they wait for. It is boxed because a channel allocates 32 slots at a time.
type Owed<'l> = Box<(Receipt, Vec<u8>, SemaphorePermit<'l>)>;

/// Has a permit for each job that may be owed.
pub struct Ledger(Semaphore);

/// Dropping it half-closes the connection, once all is written.
pub struct Acks<'l>(mpsc::UnboundedSender<Owed<'l>>, &'l Ledger);

impl Ledger {
    pub fn new() -> Self {
        Self(Semaphore::new(MAX_OWED as usize))
    }

    /// Also gives the work of writing the acks, in order, as their records are synced.
    pub fn open(
        &self,
        mut output: impl AsyncWrite + Unpin,
        patience: Duration,
    ) -> (Acks<'_>, impl Future<Output = ()>) {
        let (owed, mut queue) = mpsc::unbounded_channel::<Owed<'_>>();
        let writing = async move {
            while let Some((receipt, acks, _permit)) = queue.recv().await.map(|owed| *owed) {
                receipt.synced().await;
                let sent = tokio::time::timeout(patience, send(&mut output, &acks)).await;
                if !matches!(sent, Ok(Ok(()))) {
                    return;
                }
            }
            let _ = output.shutdown().await;
        };
        (Acks(owed, self), writing)
    }

    pub fn is_settled(&self) -> bool {
        self.0.available_permits() == MAX_OWED as usize
    }

    /// Waits until nothing is owed.
    pub async fn settled(&self) {
        let _ = self.0.acquire_many(MAX_OWED).await;
    }
}

impl Acks<'_> {
    /// Those that cannot be written, because the sender has left, are forgotten.
    pub async fn owe(&self, receipt: Receipt, acks: Vec<u8>) {
        if let Ok(permit) = self.1.0.acquire().await {
            let _ = self.0.send(Box::new((receipt, acks, permit)));
        }
    }
}

pub async fn send(output: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    output.write_all(bytes).await?;
    output.flush().await
}
