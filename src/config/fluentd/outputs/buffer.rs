//! An output's `<buffer>`, or the keys that v0.12 had for it in the output's own section.

use std::time::Duration;

use crate::config::build::{self, Map};
use crate::config::fluentd::section::{Child, Section, Text, list};
use crate::output::Pacing;
use crate::settings::{Span, Spanned};

/// The names of v0.12, by today's.
const OLD_NAMES: &[(&str, &str)] = &[
    ("@type", "buffer_type"),
    ("path", "buffer_path"),
    ("flush_thread_count", "num_threads"),
    ("flush_interval", "flush_interval"),
    ("flush_thread_interval", "try_flush_interval"),
    ("flush_thread_burst_interval", "queued_chunk_flush_interval"),
    ("retry_forever", "disable_retry_limit"),
    ("retry_max_times", "retry_limit"),
    ("retry_max_interval", "max_retry_wait"),
    ("chunk_limit_size", "buffer_chunk_limit"),
    ("queue_limit_length", "buffer_queue_limit"),
    ("overflow_action", "buffer_queue_full_action"),
    ("flush_at_shutdown", "flush_at_shutdown"),
    ("timekey_wait", "time_slice_wait"),
];

const TUNING: &[&str] = &[
    "timekey_wait",
    "flush_at_shutdown",
    "flush_thread_interval",
    "flush_thread_burst_interval",
    "delayed_commit_timeout",
    "retry_randomize",
    "chunk_full_threshold",
    "queued_chunks_limit_size",
    "compress",
    "disable_chunk_backup",
    "path_suffix",
    "file_permission",
    "dir_permission",
    "calc_num_records",
    "chunk_format",
    "@log_level",
    "@id",
];

const DAY: Duration = Duration::from_secs(86_400);
const USUAL_RETRY_TIMEOUT: Duration = Duration::from_secs(72 * 3600);
const MAX_THREADS: u64 = 32;

#[derive(Clone)]
pub struct Buffering {
    pub span: Span,
    pub chunk_keys: Vec<String>,
    /// Only with the chunk key `time`.
    pub timekey: Option<Spanned<Duration>>,
    /// Of the times in placeholders.
    pub zone: Text,
    /// As it was written, for plugins that have another default.
    pub uses_utc: Option<bool>,
    /// From v0.12.
    pub time_slice_format: Option<Text>,
    /// Of a file buffer.
    pub path: Option<Text>,
    pub flush_interval: Option<Spanned<Duration>>,
    /// What the destination rejects is not for `<label @ERROR>`.
    pub keeps_rejects: bool,
    /// The size of a chunk shows in what is written, so its limits hold however large they are.
    pub chunk_is_batch: bool,
    pub threads: Option<Spanned<u64>>,
    is_file: bool,
    pub chunk_bytes: Option<Spanned<u64>>,
    chunk_records: Option<Spanned<u64>>,
    total_bytes: Option<Spanned<u64>>,
    overflow: Option<&'static str>,
    retries: Retries,
}

#[derive(Clone, Default)]
struct Retries {
    first_wait: Option<Duration>,
    max_wait: Option<Duration>,
    /// Of the pauses. It only counts toward the time that a number of retries takes.
    growth: Option<f64>,
    forever: bool,
    timeout: Option<Duration>,
    times: Option<u64>,
    /// The part of those limits after which a secondary takes over.
    threshold: Option<f64>,
}

impl Buffering {
    pub fn read(output: &mut Section<'_>, usual_keys: &str) -> Self {
        let time_slice_format = output.text("time_slice_format");
        let (mut section, argument) = match output.child("buffer") {
            Some(Child { section, argument, .. }) => (section, argument),
            None => old_form(output, time_slice_format.as_ref()),
        };
        let keys = argument.map(|keys| if keys.is_empty() { usual_keys.to_owned() } else { keys });
        let keys = section.checked(list(&keys)).unwrap_or_default();
        let has_time = keys.iter().any(|key| key.value == "time");
        let timekey = section.period("timekey").filter(|timekey| !timekey.value.is_zero());
        let span = section.span.clone();
        let daily = (usual_keys == "time").then(|| Spanned { value: DAY, span: span.clone() });
        let timekey = timekey.or(daily).filter(|_| has_time);
        if has_time && timekey.is_none() {
            section.report.error(&span, "the chunk key `time` needs a `timekey` above zero");
        }
        let zone = section.text_or("timekey_zone", "local");
        let uses_utc = section.flag("timekey_use_utc");
        let zone = if uses_utc == Some(true) { zone.map(|_| "UTC".to_owned()) } else { zone };

        // The output that slices by time is `file`, which buffers in files too.
        let is_file =
            section.reserved("type").map_or(usual_keys == "time", |kind| kind.value != "memory");
        let chunk_bytes = section.size("chunk_limit_size");
        let usual_chunk = if is_file { 256 << 20 } else { 8 << 20 };
        let chunk = chunk_bytes.as_ref().map_or(usual_chunk, |bytes| bytes.value);
        let queued =
            section.integer("queue_limit_length").map(|it| it.map(|it| it.saturating_mul(chunk)));
        let is_positive = |number: &Spanned<u64>| number.value > 0;
        let mut flush_interval = section.period("flush_interval");
        if section.choice("flush_mode", &["default", "lazy", "interval", "immediate"])
            == Some("immediate")
        {
            flush_interval = Some(Spanned { value: Duration::from_millis(10), span: span.clone() });
        }
        let actions = ["throw_exception", "exception", "block", "drop_oldest_chunk"];
        let buffering = Self {
            chunk_keys: keys.into_iter().map(|key| key.value).collect(),
            timekey,
            zone,
            uses_utc,
            keeps_rejects: false,
            chunk_is_batch: false,
            time_slice_format,
            path: section.text("path").filter(|_| is_file),
            flush_interval,
            threads: section.integer("flush_thread_count").filter(is_positive),
            is_file,
            chunk_bytes: chunk_bytes.filter(is_positive),
            chunk_records: section.integer("chunk_limit_records").filter(is_positive),
            total_bytes: queued.or(section.size("total_limit_size")).filter(is_positive),
            overflow: section.choice("overflow_action", &actions),
            retries: Retries::read(&mut section),
            span,
        };
        section.ignore(TUNING);
        section.finish_with_warnings();
        buffering
    }

    /// A secondary fills in the same placeholders, and keeps what it is given.
    pub(super) fn for_secondary(&self) -> Self {
        Self {
            path: None,
            is_file: false,
            chunk_is_batch: false,
            flush_interval: None,
            threads: None,
            total_bytes: None,
            overflow: None,
            retries: Retries::default(),
            ..self.clone()
        }
    }

    /// Where Fluentd keeps this output's chunks, as a folder or as a name with a `*`.
    pub(super) fn chunk_path(&self, id: Option<&Text>, root_dir: Option<&Text>) -> Option<Text> {
        let under_root = root_dir.zip(id).filter(|_| self.is_file).map(|(root, id)| {
            root.clone().map(|root| format!("{root}/worker*/{}/buffer", id.value))
        });
        self.path.clone().or(under_root)
    }

    /// The keys beside the output's kind. `secondary` is a route.
    pub(super) fn pacing(&self, is_optional: bool, secondary: Option<String>) -> Map {
        // Larger chunks only suit Fluentd's own costs.
        let Pacing { max_bytes, max_records, .. } = Pacing::default();
        let below = |limit: &Option<Spanned<u64>>, usual: usize| {
            limit.clone().filter(|it| self.chunk_is_batch || it.value < usual as u64)
        };
        let batch = Map::at(&self.span)
            .maybe("max_wait", self.flush_interval.clone())
            .maybe(
                "max_size",
                below(&self.chunk_bytes, max_bytes).map(|bytes| bytes.map(build::size)),
            )
            .maybe("max_records", below(&self.chunk_records, max_records));
        let when_full = match self.overflow {
            Some("drop_oldest_chunk") => Some("drop_oldest"),
            Some("block") => None,
            _ => is_optional.then_some("drop"),
        };

        Map::at(&self.span)
            .unless_empty("batch", batch)
            .maybe("workers", self.threads.clone().map(|it| it.map(|count| count.min(MAX_THREADS))))
            .unless_empty("retry", self.retries.settings(&self.span, secondary))
            .maybe("max_size", self.total_bytes.clone().map(|bytes| bytes.map(build::size)))
            .maybe("when_full", when_full)
    }
}

/// The `<buffer>` that the old keys stand for, and its chunk keys.
fn old_form<'d>(output: &mut Section<'d>, slices: Option<&Text>) -> (Section<'d>, Text) {
    let mut section = output.split_off(OLD_NAMES);
    let keys = output.span.text(String::new());
    if let Some(zone) = output.peek("timezone") {
        section.default_to("timekey_zone", &zone.value);
    }
    let Some(format) = slices else { return (section, keys) };
    let units = [("%S", "1"), ("%M", "60"), ("%H", "3600")];
    let unit = units.iter().find(|(unit, _)| format.value.contains(unit));
    section.default_to("timekey", unit.map_or("86400", |(_, seconds)| seconds));
    let mut switches = output.clone();
    if let Some(is_utc) = switches.flag("utc").or(switches.flag("localtime").map(|local| !local)) {
        section.default_to("timekey_use_utc", &is_utc.to_string());
    }
    (section, keys.map(|_| "time".to_owned()))
}

impl Retries {
    fn read(section: &mut Section<'_>) -> Self {
        let [first_wait, max_wait, timeout] = ["retry_wait", "retry_max_interval", "retry_timeout"]
            .map(|key| section.period(key).map(|period| period.value));
        let is_periodic =
            section.choice("retry_type", &["exponential_backoff", "periodic"]) == Some("periodic");
        Self {
            first_wait,
            max_wait: if is_periodic {
                first_wait.or(Some(Duration::from_secs(1)))
            } else {
                max_wait
            },
            growth: section.float("retry_exponential_backoff_base").map(|base| base.value.max(1.0)),
            forever: section.is_on("retry_forever"),
            timeout,
            times: section.integer("retry_max_times").map(|times| times.value),
            threshold: section
                .float("retry_secondary_threshold")
                .map(|part| part.value.clamp(0.0, 1.0)),
        }
    }

    /// How long Fluentd goes on. Its pauses grow without an end, so a count of retries stands
    /// for far more time there than it would here.
    fn patience(&self) -> Option<Duration> {
        let first = self.first_wait.unwrap_or(Duration::from_secs(1)).as_secs_f64();
        let longest = self.max_wait.map_or(f64::MAX, |wait| wait.as_secs_f64());
        let by_count = self.times.map(|times| {
            let pause =
                |done: u64| (first * self.growth.unwrap_or(2.0).powf(done as f64)).min(longest);
            let counted = times.min(1000);
            let seconds =
                (0..counted).map(pause).sum::<f64>() + (times - counted) as f64 * pause(counted);
            Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
        });
        by_count.into_iter().chain(self.timeout).min()
    }

    /// Without a stated limit or a secondary, logweir retries for ever.
    fn settings(&self, span: &Span, secondary: Option<String>) -> Map {
        let patience = match secondary {
            _ if self.forever => None,
            Some(_) => {
                let whole = self
                    .patience()
                    .unwrap_or(USUAL_RETRY_TIMEOUT)
                    .min(self.timeout.unwrap_or(USUAL_RETRY_TIMEOUT));
                Some(whole.mul_f64(self.threshold.unwrap_or(0.8)))
            }
            None => self.patience(),
        };
        Map::at(span)
            .maybe(
                "first_wait",
                self.first_wait.map(|wait| wait.min(self.max_wait.unwrap_or(wait))),
            )
            .maybe("max_wait", self.max_wait)
            .maybe("give_up_after", patience)
            .maybe("then_to", secondary.filter(|_| patience.is_some()))
    }
}
