//! Reloads when files change.
//!
//! - A load counts only if all that it has read was at rest before it began, and is unchanged after
//!   it. So it has no half-written file, and no two generations of a swapped link.
//! - The files of a refused load are watched beside those in force, since either may bring the mend.
//! - While the whole is refused, credentials are renewed under the configuration in force, all
//!   together or else component by component.

mod cut_short;
mod expiry;
mod settling;
mod writers;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use self::settling::Settling;
use super::reload::{Refusal, guarded};
use super::{Loader, Reloaded, Server, Successor};
use crate::logging::ON_REQUEST;
use crate::settings::{Answer, Files, Role, Source};

const LOOK_EVERY: Duration = Duration::from_millis(500);
/// For a port in use, and whatever else is the machine's fault.
const RETRY_SOON: Duration = Duration::from_secs(3);
/// Even compiling can fail by chance: a script's time limit, a network file system.
const RETRY_LATE: Duration = Duration::from_secs(60);
/// Credentials wait this long for other files to come to rest.
const PATIENCE: Duration = Duration::from_secs(30);
/// Past this many in a row, it is the loading that changes the files.
const MOST_DISTURBED_LOADS: u32 = 3;

pub(super) struct Watch {
    in_force: Files,
    /// Of the last load, unless that is in force.
    tried: Files,
    settling: Settling,
    pub next_look: Instant,
    /// When a change was noticed that has not been acted on.
    pending_since: Option<Instant>,
    disturbed_loads: u32,
    /// The cause that was logged, and when to try again.
    refusal: Option<(String, Instant)>,
    /// Where the configuration is not watched, only a reload by hand ends the refusal of one.
    awaits_hand: bool,
}

impl Default for Watch {
    fn default() -> Self {
        Self {
            in_force: Files::default(),
            tried: Files::default(),
            settling: Settling::default(),
            next_look: Instant::now(),
            pending_since: None,
            disturbed_loads: 0,
            refusal: None,
            awaits_hand: false,
        }
    }
}

pub(super) enum Due {
    Reload,
    Credentials,
}

fn is_credential(answer: &Answer) -> bool {
    answer.role != Role::Configuration
}

impl Server {
    /// Takes the files that the running pipeline was compiled from.
    pub fn watch(&mut self, files: Files) {
        expiry::publish(&self.watch.in_force, &files, &self.pipeline.metrics);
        self.watch.in_force = files;
        self.follow_files();
    }

    fn is_watched(&self, answer: &Answer) -> bool {
        !answer.is_used_up() && (self.pipeline.watches || is_credential(answer))
    }

    fn follow_files(&mut self) {
        let mut files = self.watch.in_force.clone();
        files.adopt(self.watch.tried.clone());
        let files = files.only(|_, answer| self.is_watched(answer));
        self.watch.settling.follow(&files, Instant::now());
    }

    pub(super) fn look_at_files(&mut self) -> Option<Due> {
        let now = Instant::now();
        if now < self.watch.next_look {
            return None;
        }
        self.adopt_late_files();
        let watch = &mut self.watch;
        watch.next_look = now + LOOK_EVERY;
        if watch.settling.look(now) {
            watch.disturbed_loads = 0;
            watch.pending_since.get_or_insert(now);
        }
        let is_retry = watch.refusal.as_ref().is_some_and(|(_, at)| now >= *at);
        if (is_retry || watch.pending_since.is_some()) && watch.settling.is_at_rest(now) {
            return Some(Due::Reload);
        }
        watch.pending_since.filter(|since| now - *since >= PATIENCE)?;
        watch.pending_since = Some(now);
        Some(Due::Credentials)
    }

    /// The modules that scripts have required since they were loaded.
    fn adopt_late_files(&mut self) {
        let mut has_new = false;
        for files in self.pipeline.table.stages().filter_map(|(.., it)| it.factory.late_files()) {
            has_new |= files.iter().any(|(source, answer)| {
                self.is_watched(answer) && !self.watch.settling.follows(source)
            });
            self.watch.in_force.adopt(files);
        }
        if has_new {
            self.follow_files();
        }
    }

    pub(super) async fn reload_by_hand(
        &mut self,
        load: &mut Loader<'_>,
    ) -> io::Result<Result<Reloaded, String>> {
        tracing::info!(target: ON_REQUEST, "reloading");
        let (loaded, files) = Files::trace_steadily(|| guarded(load, &self.pipeline));
        let outcome = self.apply(loaded).await?;
        self.watch.awaits_hand = outcome.is_err() && !self.pipeline.watches;
        self.watch.refusal = None;
        self.conclude(&outcome, files);
        Ok(outcome.map_err(|refusal| refusal.cause))
    }

    pub(super) async fn act_on_files(&mut self, due: Due, load: &mut Loader<'_>) -> io::Result<()> {
        let changes = self.watch.in_force.find_changes().only(|_, it| self.is_watched(it));
        let credentials = changes.only(|_, answer| is_credential(answer));
        if matches!(due, Due::Credentials) {
            return self.renew(&credentials, load).await;
        }
        let is_retry = self.watch.pending_since.take().is_none();
        let is_refused = self.watch.refusal.is_some();
        if changes.iter().next().is_none() && !is_refused {
            self.watch.tried = Files::default();
            self.follow_files();
            return Ok(());
        }
        let is_whole = self.pipeline.watches && (is_refused || changes != credentials);
        let pinned = |_: &Source, it: &Answer| it.is_used_up() || !is_whole && !is_credential(it);
        let pinned = self.watch.in_force.only(pinned);
        let (loaded, files, is_steady) = self.load_unattended(pinned, is_retry || !is_whole, load);
        if !is_steady && self.watch.disturbed_loads < MOST_DISTURBED_LOADS {
            self.watch.disturbed_loads += 1;
            self.watch.pending_since = Some(Instant::now());
            return Ok(());
        }
        if let Some((source, _)) = changes.iter().next().filter(|_| !is_retry) {
            tracing::info!(target: ON_REQUEST, file = %source.path().display(), "a file has changed");
        }
        let loaded = match cut_short::find(&self.watch.in_force, &files) {
            _ if !is_steady => Err("its files change each time that it is loaded".to_owned()),
            Some(loss) => Err(loss),
            None => loaded,
        };
        let outcome = self.apply(loaded).await?;
        self.conclude(&outcome, files);
        if outcome.is_err() {
            self.renew(&credentials, load).await?;
        }
        Ok(())
    }

    /// Also tells whether what it has read counts. A `quiet` one does not repeat the remarks on a
    /// configuration.
    fn load_unattended(
        &mut self,
        pinned: Files,
        quiet: bool,
        load: &mut Loader<'_>,
    ) -> (Result<Successor, String>, Files, bool) {
        let _hush = quiet
            .then(|| tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new()));
        let began = Instant::now();
        let (loaded, files) =
            Files::trace_unattended(pinned.clone(), || guarded(load, &self.pipeline));
        self.watch.tried.adopt(files.clone());
        self.follow_files();
        if self.watch.settling.look(Instant::now()) {
            self.watch.pending_since.get_or_insert(began);
        }
        let fresh = files.only(|source, _| pinned.get(source).is_none());
        let is_steady = self.watch.settling.vouches_for(&fresh, Instant::now());
        (loaded, files, is_steady)
    }

    /// Logs a refusal once for each cause.
    fn conclude(&mut self, outcome: &Result<Reloaded, Refusal>, files: Files) {
        let logged = self.watch.refusal.take().map(|(cause, _)| cause);
        let is_news = outcome.as_ref().err().is_none_or(|it| Some(&it.cause) != logged.as_ref());
        match outcome {
            Ok(_) => {
                self.watch.tried = Files::default();
                self.watch(files);
            }
            Err(_) if self.watch.awaits_hand => {}
            Err(Refusal { cause, may_pass }) => {
                let pause = if *may_pass { RETRY_SOON } else { RETRY_LATE };
                self.watch.refusal = Some((cause.clone(), Instant::now() + pause));
                self.watch.tried = files;
                self.follow_files();
            }
        }
        if self.watch.disturbed_loads >= MOST_DISTURBED_LOADS && outcome.is_err() {
            self.watch.pending_since = None;
        }
        self.note_configuration(outcome.is_ok() && !self.watch.awaits_hand);
        if is_news {
            self.report(outcome);
        }
    }

    async fn renew(&mut self, changed: &Files, load: &mut Loader<'_>) -> io::Result<()> {
        let components: BTreeSet<_> = changed.iter().map(|(_, it)| it.component).collect();
        if components.is_empty() || self.renew_just(changed, load).await? || components.len() == 1 {
            return Ok(());
        }
        for component in components {
            self.renew_just(&changed.only(|_, it| it.component == component), load).await?;
        }
        Ok(())
    }

    async fn renew_just(&mut self, chosen: &Files, load: &mut Loader<'_>) -> io::Result<bool> {
        let pinned = self.watch.in_force.only(|source, _| chosen.get(source).is_none());
        let (loaded, files, is_steady) = self.load_unattended(pinned, true, load);
        let is_renewed = is_steady && self.apply(loaded).await?.is_ok();
        if is_renewed {
            self.watch(files);
            for (source, _) in chosen.iter() {
                tracing::info!(target: ON_REQUEST, file = %source.path().display(), "a credential is renewed, under the old configuration");
            }
        }
        Ok(is_renewed)
    }
}
