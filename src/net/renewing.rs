use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::settings::{Files, Result};

const RENEW_EVERY: Duration = Duration::from_secs(60);

/// A client that is made anew every minute and after a failure, so that it follows moved names and
/// the system's authorities. A name is resolved for new connections only, and an address that it no
/// longer has may go silent without closing any.
///
/// The files that it was first made of stay as they were: changing those is a reload's job.
pub struct Renewing<T> {
    make: Box<dyn Fn() -> Result<T> + Send + Sync>,
    files: Files,
    /// With the time until which it serves.
    current: Mutex<(T, Instant)>,
}

impl<T: Clone> Renewing<T> {
    pub fn new(make: impl Fn() -> Result<T> + Send + Sync + 'static) -> Result<Self> {
        let (first, files) = Files::trace(Files::default(), &make);
        let current = Mutex::new((first?, Instant::now() + RENEW_EVERY));
        Ok(Self { current, files, make: Box::new(make) })
    }

    pub fn get(&self) -> T {
        let (current, until) = &mut *self.current.lock();
        if Instant::now() >= *until {
            *until = Instant::now() + RENEW_EVERY;
            match Files::trace(self.files.clone(), &self.make).0 {
                Ok(fresh) => *current = fresh,
                Err(error) => {
                    tracing::warn!(%error, advice = "check the system's certificate authorities", "cannot renew an output's connections; the old ones stay in use")
                }
            }
        }
        current.clone()
    }

    pub fn note_failure(&self) {
        self.current.lock().1 = Instant::now();
    }
}
