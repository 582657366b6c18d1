//! A thread that runs a script in its caller's place.
//!
//! Nothing can stop a C function, such as a pattern match, from outside. So a script that may call
//! one runs on a deputy while the worker waits, and the worker walks away if it does not come back.

use std::cell::Cell;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

use parking_lot::Mutex;

use crate::event::Tag;

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// Each keeps a VM's memory, and may keep a core busy.
pub const MAX_ABANDONED: usize = 12;

type Errand = Box<dyn FnOnce() + Send>;

pub struct Deputy {
    errands: Sender<Errand>,
    thread: JoinHandle<()>,
    id: rustix::process::Pid,
}

thread_local! {
    static DEPUTY: Cell<Option<Deputy>> = const { Cell::new(None) };
}

impl Deputy {
    fn start() -> io::Result<Self> {
        let (errands, to_do) = mpsc::channel::<Errand>();
        let thread = crate::threads::with_room_for_scripts("lua")
            .spawn(|| to_do.into_iter().for_each(|errand| errand()))?;
        Ok(Self {
            id: hand_over(&errands, rustix::thread::gettid).recv().map_err(io::Error::other)?,
            errands,
            thread,
        })
    }
}

fn hand_over<T: Send + 'static>(
    errands: &Sender<Errand>,
    work: impl FnOnce() -> T + Send + 'static,
) -> mpsc::Receiver<T> {
    let (done, result) = mpsc::sync_channel(1);
    // If the deputy has died, the result's channel says so.
    let _ = errands.send(Box::new(move || drop(done.send(work()))));
    result
}

/// Does `work` on this thread's deputy. Once `is_overdue` has held for `grace`, it gives up and
/// hands out the deputy that is stuck.
pub fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    is_overdue: impl Fn() -> bool,
    mut grace: Duration,
) -> Result<T, Deputy> {
    let deputy = DEPUTY.take().unwrap_or_else(|| Deputy::start().expect("a thread for Lua"));
    let result = hand_over(&deputy.errands, work);
    loop {
        match result.recv_timeout(LOOK_EVERY) {
            Ok(done) => {
                DEPUTY.set(Some(deputy));
                return Ok(done);
            }
            Err(RecvTimeoutError::Disconnected) => panic!("the thread for Lua has panicked"),
            Err(RecvTimeoutError::Timeout) if !is_overdue() => {}
            Err(RecvTimeoutError::Timeout) if grace.is_zero() => return Err(deputy),
            Err(RecvTimeoutError::Timeout) => grace = grace.saturating_sub(LOOK_EVERY),
        }
    }
}

/// The deputies of one script that are still stuck, each with the tag that it was working on.
#[derive(Default)]
pub struct Abandoned(Mutex<Vec<(Option<Tag>, JoinHandle<()>)>>);

impl Abandoned {
    /// It ends when its C function returns.
    pub fn add(&self, deputy: Deputy, tag: Option<&Tag>) {
        let _ = rustix::process::setpriority_process(Some(deputy.id), 19);
        self.0.lock().push((tag.cloned(), deputy.thread));
    }

    /// Counts all, and those of `tag`.
    pub fn count(&self, tag: Option<&Tag>) -> (usize, usize) {
        let mut stuck = self.0.lock();
        stuck.retain(|(_, thread)| !thread.is_finished());
        (stuck.len(), stuck.iter().filter(|(of, _)| of.as_ref() == tag).count())
    }
}
