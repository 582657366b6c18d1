use std::time::Duration;

use crate::config::build::{self, Map, single_or_list};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Section, Text};

/// Stands in for no timeout. A held line keeps its part of the disk until it goes on.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// The step's own limit, which must not come before that of the file.
const USUAL_MAX_SIZE: u64 = 2 << 20;

/// Each mode takes its own from among these.
const KEYS_OF_MODES: &[&str] = &[
    "buffer_limit_size",
    "buffer_overflow_method",
    "continuous_line_regexp",
    "keep_partial_metadata",
    "partial_cri_logtag_key",
    "partial_cri_stream_key",
    "partial_metadata_format",
    "partial_value",
];

/// One of the plugin's ways to tell which lines belong together.
struct Mode {
    parser: Map,
    /// Further settings of the step.
    settings: Map,
    /// A record without it is passed over.
    mark: Option<Text>,
    /// It tells streams apart.
    id: Option<Text>,
    /// The fields that the joined record loses.
    removed: Vec<Text>,
    /// It has the value of the last line.
    last: Option<Text>,
}

impl Mode {
    fn new(parser: Map) -> Self {
        let settings = Map::at(&parser.span);
        Self { parser, settings, mark: None, id: None, removed: Vec::new(), last: None }
    }

    /// Joins pieces up to one in which `mark` passes the test.
    fn marked(mark: Text, test: Map, keeps_mark: bool) -> Self {
        let mode =
            Self::new(Map::at(&mark.span).with("field", mark.clone()).and(test).under("until"));
        let (last, removed) =
            if keeps_mark { (Some(mark.clone()), Vec::new()) } else { (None, vec![mark.clone()]) };
        Self { mark: Some(mark), last, removed, ..mode }
    }
}

pub fn lower(section: &mut Section<'_>, context: &mut Context) -> Vec<Map> {
    let field = section.required("key").map(|key| build::key(&key));
    let keeps_mark = section.is_on("keep_partial_key");
    let modes = [
        lines(section),
        patterns(section),
        partial(section, keeps_mark, context),
        docker(section).or_else(|| cri(section, keeps_mark)),
    ];
    let mut modes: Vec<_> = modes.into_iter().flatten().collect();
    if modes.len() != 1 {
        let cause = "`concat` needs just one of `n_lines`, the `multiline_*_regexp` keys, `partial_key`, \
            `use_partial_metadata` and `use_partial_cri_logtag`";
        section.report.error(&section.span, cause);
    }
    let separator = section.verbatim("separator").map_or("\n".to_owned(), |text| text.value);
    let stream = top_key(section, "stream_identity_key");
    let timeout =
        section.period("flush_interval").map_or(Duration::from_secs(60), |period| period.value);
    let (late_route, keeps_time) =
        (context.label(section, "timeout_label"), section.is_on("use_first_timestamp"));
    for (key, _) in section.nodes(KEYS_OF_MODES) {
        let warning =
            format!("as in Fluentd, `{}` has no effect in this mode of `concat`", key.value);
        section.report.warning(&key.span, warning);
    }
    let Some((field, mode)) = field.zip(modes.pop()) else { return Vec::new() };

    let has_text = section.map().with("field", field.clone()).with("type", "string");
    let has_mark = mode.mark.map(|mark| section.map().with("field", mark).with("exists", true));
    let applies =
        || single_or_list([has_text.clone()].into_iter().chain(has_mark.clone()).collect());
    let closing = section.map().maybe("time", (!keeps_time).then_some(true)).with("fields", true);
    let joining = section
        .map()
        .with("field", field)
        .maybe("if", applies())
        .with("parsers", vec![mode.parser])
        .with("separator", separator)
        .maybe("stream", single_or_list(stream.into_iter().chain(mode.id).collect()))
        .with("closing_line", closing.maybe("prefer", mode.last))
        .with("timeout", if timeout.is_zero() { LONGEST_WAIT } else { timeout })
        .maybe("timeout_route", late_route)
        .and(mode.settings);
    let removal = single_or_list(mode.removed).map(|fields| {
        let rules = vec![section.map().with("remove", fields)];
        section.map().maybe("if", applies()).with("rules", rules).under("modify")
    });
    [joining.under("multiline")].into_iter().chain(removal).collect()
}

fn top_key(section: &mut Section<'_>, key: &str) -> Option<Text> {
    section.text(key).map(|name| build::key(&name))
}

fn lines(section: &mut Section<'_>) -> Option<Mode> {
    let count = section.integer("n_lines")?.map(|count| count.max(1));
    Some(Mode::new(section.map().with("lines", count)))
}

fn patterns(section: &mut Section<'_>) -> Option<Mode> {
    let [start, end] =
        ["multiline_start_regexp", "multiline_end_regexp"].map(|key| pattern(section, key));
    start.as_ref().or(end.as_ref())?;
    let parser = section
        .map()
        .maybe("start", start)
        .maybe("continue", pattern(section, "continuous_line_regexp"));
    Some(Mode::new(parser.maybe("end", end).with("start_wins", true)))
}

/// The plugin takes off the first and the last character, whatever they are.
fn pattern(section: &mut Section<'_>, key: &str) -> Option<Text> {
    let text = section.text(key)?;
    let mut inner = text.value.chars();
    if [inner.next(), inner.next_back()] != [Some('/'); 2] {
        let warning =
            "as in Fluentd, the first and the last character are taken for slashes, and left out";
        section.report.warning(&text.span, warning);
    }
    Some(Text { value: format!("/{}/", inner.as_str()), span: text.span })
}

fn partial(section: &mut Section<'_>, keeps_mark: bool, context: &mut Context) -> Option<Mode> {
    let mark = top_key(section, "partial_key")?;
    let value = section.verbatim("partial_value").or_else(|| section.required("partial_value"));
    let mode =
        Mode::marked(mark, section.map().maybe("equals", value).with("invert", true), keeps_mark);
    Some(Mode { settings: limit(section, context), ..mode })
}

fn limit(section: &mut Section<'_>, context: &mut Context) -> Map {
    let size = section.size("buffer_limit_size").map_or(500 << 10, |size| size.value);
    let method = section.choice("buffer_overflow_method", &["ignore", "truncate", "drop", "new"]);
    let Some(method) = method.filter(|method| *method != "ignore") else { return section.map() };
    let route = (method == "drop")
        .then(|| context.add_route("concat.overflow", vec![section.map().with("drop", true)]));
    let overflow = section
        .map()
        .with("size", build::size(size))
        .maybe("drop_line", (method != "new").then_some(true))
        .maybe("route", route);
    let max_size = (size >= USUAL_MAX_SIZE).then(|| build::size(size.saturating_mul(2)));
    section.map().with("overflow", overflow).maybe("max_size", max_size)
}

fn docker(section: &mut Section<'_>) -> Option<Mode> {
    section.is_on("use_partial_metadata").then_some(())?;
    let formats = ["docker-fluentd", "docker-journald", "docker-journald-lowercase"];
    let format = section.choice("partial_metadata_format", &formats).unwrap_or(formats[0]);
    let fields = ["message", "id", "ordinal", "last"].map(|name| {
        let value = match format {
            "docker-fluentd" => format!("partial_{name}"),
            "docker-journald" => format!("container_partial_{name}").to_uppercase(),
            _ => format!("container_partial_{name}"),
        };
        section.span.text(value)
    });
    let [message, id, _, last] = fields.clone();
    Some(Mode {
        mark: Some(if format == formats[0] { message } else { id.clone() }),
        id: Some(id),
        removed: if section.is_on("keep_partial_metadata") { Vec::new() } else { fields.into() },
        ..Mode::new(section.map().with("field", last).with("equals", "true").under("until"))
    })
}

fn cri(section: &mut Section<'_>, keeps_mark: bool) -> Option<Mode> {
    section.is_on("use_partial_cri_logtag").then_some(())?;
    let mark = section
        .required("partial_cri_logtag_key")
        .unwrap_or_else(|| section.text_or("partial_cri_logtag_key", "logtag"));
    let mut mode =
        Mode::marked(build::key(&mark), section.map().with("matches", r"\AF(?::|\z)"), keeps_mark);
    mode.removed.push(build::key(&section.text_or("partial_cri_stream_key", "stream")));
    Some(mode)
}
