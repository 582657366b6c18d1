//! The jobs that wait for a worker. They belong to no pipeline until a worker takes them.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Condvar, Mutex};
use tokio::sync::oneshot;

use super::worker::Worker;

type Job = Box<dyn FnOnce(&mut Worker) + Send>;

#[derive(Default)]
pub struct Jobs {
    state: Mutex<State>,
    changed: Condvar,
    pub unfinished: AtomicUsize,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Job>,
    /// Workers end, and leave the jobs to their successors.
    is_on_hold: bool,
    is_closed: bool,
}

impl Jobs {
    /// `None` if the job panicked, or the workers have ended for good.
    pub async fn run<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Worker) -> T + Send + 'static,
    ) -> Option<T> {
        let (done, result) = oneshot::channel();
        self.unfinished.fetch_add(1, Ordering::Relaxed);
        let job = Box::new(move |worker: &mut Worker| drop(done.send(job(worker))));
        Some(self.state.lock()).filter(|state| !state.is_closed)?.waiting.push_back(job);
        self.changed.notify_one();
        result.await.ok()
    }

    /// `None` tells a worker to end.
    pub fn next(&self) -> Option<Job> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.is_on_hold && state.waiting.is_empty());
        if state.is_on_hold { None } else { state.waiting.pop_front() }
    }

    pub fn set_on_hold(&self, is_on_hold: bool) {
        self.state.lock().is_on_hold = is_on_hold;
        self.changed.notify_all();
    }

    /// Takes no more, and gives those that wait.
    pub fn close(&self) -> VecDeque<Job> {
        self.set_on_hold(true);
        let mut state = self.state.lock();
        state.is_closed = true;
        std::mem::take(&mut state.waiting)
    }
}
