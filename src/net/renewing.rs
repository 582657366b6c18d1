use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::settings::Result;

const RENEW_EVERY: Duration = Duration::from_secs(60);

/// A value that is made anew every minute, so that renewed certificates and moved names take effect.
pub struct Renewing<T> {
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    current: Mutex<(T, Instant)>,
}

impl<T: Clone> Renewing<T> {
    pub fn new(make: impl Fn() -> Result<T> + Send + Sync + 'static) -> Result<Self> {
        Ok(Self { current: Mutex::new((make()?, Instant::now())), make: Box::new(make) })
    }

    pub fn get(&self) -> T {
        let (current, made) = &mut *self.current.lock();
        if made.elapsed() >= RENEW_EVERY {
            *made = Instant::now();
            match (self.make)() {
                Ok(fresh) => *current = fresh,
                Err(error) => {
                    tracing::warn!(%error, advice = "mend the files before the old certificate expires", "the TLS files that were read earlier stay in use")
                }
            }
        }
        current.clone()
    }
}
