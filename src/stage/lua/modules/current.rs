use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::event::{Entry, Tag, Time};

/// The call that a VM is in, between the bridge and the `logweir` module. One thread uses it at a
/// time, and what is touched for every record takes no lock.
#[derive(Default)]
pub struct Current {
    /// `None` while the script loads.
    tag: Mutex<Option<Tag>>,
    seconds: AtomicI64,
    nanos: AtomicU32,
    received: AtomicU64,
    has_new_tag: AtomicBool,
    /// It outlasts its call, since neighbours tend to get the same one.
    new_tag: Mutex<Option<Tag>>,
}

impl Current {
    pub fn begin_batch(&self, tag: &Tag) {
        *self.tag.lock() = Some(tag.clone());
    }

    #[inline]
    pub fn begin_call(&self, entry: &Entry) {
        self.seconds.store(entry.time.seconds(), Relaxed);
        self.nanos.store(entry.time.nanos(), Relaxed);
        self.received.store(entry.received, Relaxed);
        self.has_new_tag.store(false, Relaxed);
    }

    /// The tag that the call has set, unless the record has it already.
    #[inline]
    pub fn new_tag(&self) -> Option<Tag> {
        self.has_new_tag.load(Relaxed).then(|| self.new_tag.lock().clone()).flatten()
    }

    pub(super) fn tag(&self) -> Option<Tag> {
        self.tag.lock().clone()
    }

    pub(super) fn time(&self) -> Time {
        Time::new(self.seconds.load(Relaxed), self.nanos.load(Relaxed))
    }

    pub(super) fn received(&self) -> Result<Time, String> {
        self.tag.lock().as_ref().ok_or(NO_RECORD)?;
        Ok(Time::from_nanos(self.received.load(Relaxed)))
    }

    pub(super) fn set_tag(&self, text: &str) -> Result<(), String> {
        let is_new = **self.tag.lock().as_ref().ok_or(NO_RECORD)? != *text;
        if text.is_empty() {
            return Err("the new tag is empty".to_owned());
        }
        let mut new_tag = self.new_tag.lock();
        if new_tag.as_deref() != Some(text) {
            *new_tag = Some(Tag::new(text).map_err(|error| error.to_string())?);
        }
        self.has_new_tag.store(is_new, Relaxed);
        Ok(())
    }
}

const NO_RECORD: &str = "there is no record while the script loads";
