//! Where the log's text goes, and the queue that keeps a blocked reader from stalling the server.
//!
//! Whoever logs waits a moment for the line to be written, so that a crash right after it does not
//! lose it. Once that has been in vain, nobody waits until the writer has caught up.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::file::LogFile;
use super::{Level, Line, SETTINGS};

const MAX_QUEUED_BYTES: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_millis(100);
const PATIENCE_AT_EXIT: Duration = Duration::from_secs(1);

enum Task {
    Log(String),
    /// To standard error, also when the log is a file.
    Say(String),
    Reopen,
}

impl Task {
    fn bytes(&self) -> usize {
        match self {
            Self::Log(text) | Self::Say(text) => text.len(),
            Self::Reopen => 0,
        }
    }
}

#[derive(Default)]
struct Queue {
    has_writer: bool,
    tasks: VecDeque<Task>,
    /// Both include the task in hand.
    unfinished: usize,
    bytes: usize,
    is_stalled: bool,
    lost: u64,
}

#[derive(Default)]
pub struct Outlet {
    file: Mutex<Option<LogFile>>,
    queue: Mutex<Queue>,
    has_work: Condvar,
    caught_up: Condvar,
}

impl Outlet {
    pub fn use_file(&self, file: Option<LogFile>) {
        *self.file.lock() = file;
    }

    pub fn start_writer(&'static self) -> io::Result<()> {
        std::thread::Builder::new().name("log".to_owned()).spawn(|| self.work())?;
        self.queue.lock().has_writer = true;
        Ok(())
    }

    pub fn log(&self, text: String) {
        self.add(Task::Log(text));
    }

    pub fn say(&self, text: String) {
        self.add(Task::Say(text));
    }

    pub fn reopen(&self) {
        self.add(Task::Reopen);
    }

    fn add(&self, task: Task) {
        let mut queue = self.queue.lock();
        if !queue.has_writer {
            drop(queue);
            return self.carry_out(task);
        }
        if queue.bytes > MAX_QUEUED_BYTES && task.bytes() > 0 {
            return queue.lost += 1;
        }
        queue.bytes += task.bytes();
        queue.unfinished += 1;
        queue.tasks.push_back(task);
        self.has_work.notify_one();
    }

    pub fn await_writer(&self) {
        let mut queue = self.queue.lock();
        let is_behind = |queue: &mut Queue| queue.unfinished > 0 && !queue.is_stalled;
        self.caught_up.wait_while_for(&mut queue, is_behind, PATIENCE);
        queue.is_stalled = queue.unfinished > 0;
    }

    pub fn finish(&self) {
        let is_behind = |queue: &mut Queue| queue.unfinished > 0;
        self.caught_up.wait_while_for(&mut self.queue.lock(), is_behind, PATIENCE_AT_EXIT);
    }

    fn work(&self) {
        loop {
            let mut queue = self.queue.lock();
            let Some(task) = queue.tasks.pop_front() else {
                self.has_work.wait(&mut queue);
                continue;
            };
            let lost = if queue.tasks.is_empty() { std::mem::take(&mut queue.lost) } else { 0 };
            drop(queue);
            let bytes = task.bytes();
            self.carry_out(task);
            if lost > 0 {
                let message = "lines of this log were lost, because its reader was too slow; records are not affected";
                self.complain(message, ("lines", lost.into()), "check what reads the log");
            }
            let mut queue = self.queue.lock();
            queue.bytes -= bytes;
            queue.unfinished -= 1;
            if queue.unfinished == 0 {
                queue.is_stalled = false;
                self.caught_up.notify_all();
            }
        }
    }

    /// A closed standard error leaves nobody to tell.
    fn carry_out(&self, task: Task) {
        match task {
            Task::Log(text) => {
                let (settings, mut file) = (SETTINGS.read().unwrap_or_default(), self.file.lock());
                if file.as_mut().is_none_or(|file| file.write(text.as_bytes(), &settings).is_err())
                {
                    let _ = io::stderr().write_all(text.as_bytes());
                }
            }
            Task::Say(text) => drop(io::stderr().write_all(text.as_bytes())),
            Task::Reopen => {
                let reopened = self.file.lock().as_mut().map(LogFile::reopen);
                if let Some(Err(error)) = reopened {
                    self.complain(
                        "the log stays in its old file",
                        ("error", error.to_string().into()),
                        "make the file writable, and send SIGUSR1 again",
                    );
                }
            }
        }
    }

    /// The writer cannot wait for itself, so its own lines skip the queue.
    fn complain(&self, message: &str, (name, value): (&str, serde_json::Value), advice: &str) {
        let mut line = Line::new(Level::Error);
        line.set("message", message);
        line.set(name, value);
        line.set("advice", advice);
        line.tell_followers();
        self.carry_out(Task::Log(super::render(&line)));
    }
}
