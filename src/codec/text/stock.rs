//! The formats that have a name. Their fields are those that Fluent Bit's users know.

use super::Quirks;

pub enum Layout {
    Json,
    Logfmt,
    Ltsv,
    Pattern(String),
}

#[derive(Clone, Copy)]
pub struct StockTime {
    pub field: &'static str,
    pub formats: &'static [&'static str],
    pub keep: bool,
}

impl StockTime {
    pub const PLAIN: Self = Self { field: "time", formats: &["iso8601"], keep: false };
    const ISO: Self = Self { keep: true, ..Self::PLAIN };
    const ACCESS: Self = Self { formats: &["%d/%b/%Y:%H:%M:%S %z"], ..Self::PLAIN };
    const BSD: Self = Self { formats: &["%b %d %H:%M:%S"], ..Self::ISO };
    const SYSLOG: Self =
        Self { formats: &[Self::ISO.formats[0], Self::BSD.formats[0]], ..Self::ISO };
    const ENVOY: Self = Self { field: "start_time", ..Self::ISO };
}

type Stock = (&'static str, fn() -> Layout, Option<StockTime>);

const STOCK: &[Stock] = &[
    ("json", || Layout::Json, None),
    ("logfmt", || Layout::Logfmt, None),
    ("ltsv", || Layout::Ltsv, None),
    ("apache", apache, Some(StockTime::ACCESS)),
    ("apache2", apache2, Some(StockTime::ACCESS)),
    ("apache_error", apache_error, None),
    ("nginx", nginx, Some(StockTime::ACCESS)),
    ("k8s-nginx-ingress", nginx_ingress, Some(StockTime::ACCESS)),
    ("envoy", envoy, Some(StockTime::ENVOY)),
    ("istio-envoy-proxy", istio, Some(StockTime::ENVOY)),
    (
        "syslog",
        || pattern(&["^(?:", RFC_5424, "|", BSD_START, "«host» ", BSD_END, ")"]),
        Some(StockTime::SYSLOG),
    ),
    ("syslog-rfc5424", || pattern(&["^", RFC_5424]), Some(StockTime::ISO)),
    ("syslog-rfc3164", || pattern(&["^", BSD_START, "«host» ", BSD_END]), Some(StockTime::BSD)),
    ("syslog-rfc3164-local", || pattern(&["^", BSD_START, BSD_END]), Some(StockTime::BSD)),
    (
        "cri",
        || pattern(&["^«time+» (?<stream>std(?:out|err)) «logtag» ", MESSAGE]),
        Some(StockTime::ISO),
    ),
    ("docker", || Layout::Json, Some(StockTime::ISO)),
    ("docker-daemon", docker_daemon, Some(StockTime::ISO)),
    ("mongodb", mongodb, Some(StockTime::ISO)),
    ("kmsg-netfilter-log", netfilter, Some(StockTime::PLAIN)),
    ("kube-custom", container_file_name, None),
];

/// Where Fluentd's format of the same name takes other lines, or gives other fields.
const FLUENTD: &[Stock] = &[
    ("apache", fluentd_apache, Some(StockTime::ACCESS)),
    ("apache2", fluentd_apache2, Some(StockTime::ACCESS)),
    ("nginx", fluentd_nginx, Some(StockTime::ACCESS)),
];

pub fn names() -> Vec<&'static str> {
    STOCK.iter().map(|(name, ..)| *name).collect()
}

pub fn find(name: &str, quirks: Quirks) -> Option<(Layout, Option<StockTime>)> {
    let own = if quirks == Quirks::Fluentd { FLUENTD } else { &[] };
    own.iter()
        .chain(STOCK)
        .find(|(known, ..)| *known == name)
        .map(|(_, layout, time)| (layout(), *time))
}

/// The regex of a format that has one.
pub fn regex(name: &str) -> Option<String> {
    match find(name, Quirks::None)?.0 {
        Layout::Pattern(regex) => Some(regex),
        _ => None,
    }
}

/// Joins the pieces of a regex. In them, `«name»` is a field that runs to the next space, and a
/// sign after the name changes that: `"` and `]` are other ends, and `+` asks for a character.
fn pattern(pieces: &[&str]) -> Layout {
    let text = pieces.concat();
    let expand = |piece: &str| {
        let Some((field, after)) = piece.split_once('»') else { return piece.to_owned() };
        let name = field.trim_end_matches(['"', ']', '+']);
        let body = match &field[name.len()..] {
            "\"" => "[^\"]*",
            "]" => r"[^\]]*",
            "+" => "[^ ]+",
            _ => "[^ ]*",
        };
        format!("(?<{name}>{body}){after}")
    };
    Layout::Pattern(text.split('«').map(expand).collect())
}

const MESSAGE: &str = "(?<message>.*)$";
const USER_AND_TIME: &str = r"«user» \[«time]»\] ";
/// The path may hold spaces, and the protocol may be missing.
const REQUEST: &str = r#""(?<method>\S+)(?: +(?<path>[^"]*?)(?: +\S*)?)?"#;
const PLAIN_REQUEST: &str = r#""(?<method>\S+)(?: +«path» +\S*)?"#;
const OUTCOME: &str = r#"" «code» «size»"#;
const BROWSER: &str = r#" "«referer"»" "«agent"»""#;

fn apache() -> Layout {
    pattern(&["^«host» [^ ]* ", USER_AND_TIME, REQUEST, OUTCOME, "(?:", BROWSER, ")?$"])
}

fn apache2() -> Layout {
    let browser = r#"(?: "«referer"»" "(?<agent>.*)")?$"#;
    pattern(&["^«host» [^ ]* ", USER_AND_TIME, PLAIN_REQUEST, OUTCOME, browser])
}

fn apache_error() -> Layout {
    let origin = r"(?: \[pid «pid]»\])?(?: \[client «client]»\])? ";
    pattern(&[r"^\[[^ ]* «time]»\] \[«level]»\]", origin, MESSAGE])
}

fn nginx() -> Layout {
    pattern(&["^«remote» «host» ", USER_AND_TIME, REQUEST, OUTCOME, BROWSER])
}

fn fluentd_apache() -> Layout {
    pattern(&["^«host» [^ ]* ", USER_AND_TIME, PLAIN_REQUEST, OUTCOME, "(?:", BROWSER, ")?$"])
}

/// A dash, and a code that is no number, leave their groups out.
fn fluentd_apache2() -> Layout {
    let quoted = r#"(?:[^"]|\\")*"#;
    pattern(&[
        r"^(?:-|«host») [^ ]* (?:-|«user») \[«time]»\] ",
        &format!(r#""(?<method>\S+)(?: +(?<path>{quoted}?)(?: +\S*)?)?" "#),
        r"(?:(?<code>[-+]?0*[1-9][^ ]*)|[^ ]*) (?:(?<size>[^ -][^ ]*|-[^ ]+|)|-)",
        &format!(r#"(?: "(?:-|(?<referer>{quoted}))" "(?:-|(?<agent>{quoted}))")?$"#),
    ])
}

fn fluentd_nginx() -> Layout {
    let proxies = r#"(?:\s+"?«http_x_forwarded_for"»"?)?"#;
    pattern(&["^«remote» «host» ", USER_AND_TIME, REQUEST, OUTCOME, "(?:", BROWSER, proxies, ")?$"])
}

fn nginx_ingress() -> Layout {
    let upstream = [
        r" «request_length» «request_time» \[«proxy_upstream_name»\] ",
        r"(?:\[«proxy_alternative_upstream_name»\] )?«upstream_addr» «upstream_response_length» ",
        "«upstream_response_time» «upstream_status» «reg_id».*$",
    ];
    pattern(&["^«host» - ", USER_AND_TIME, REQUEST, OUTCOME, BROWSER, &upstream.concat()])
}

/// Envoy's line, which Istio has changed in the middle.
fn proxy(response: &str, request_id: &str, end: &str) -> Layout {
    pattern(&[
        r"^\[«start_time]»\] ",
        REQUEST,
        r#" (?<protocol>\S+)" "#,
        response,
        " «bytes_received» «bytes_sent» «duration» «x_envoy_upstream_service_time» ",
        &format!(r#""«x_forwarded_for»" "«user_agent"»" "«{request_id}"»" "#),
        r#""«authority»" "«upstream_host»""#,
        end,
    ])
}

fn envoy() -> Layout {
    proxy("«code» «response_flags»", "request_id", "")
}

fn istio() -> Layout {
    let response = "«response_code» «response_flags» «response_code_details» \
        «connection_termination_details» \"«upstream_transport_failure_reason»\"";
    let end = " «upstream_cluster» «upstream_local_address» «downstream_local_address» \
        «downstream_remote_address» «requested_server_name» «route_name»$";
    proxy(response, "x_request_id", end)
}

const RFC_5424: &str = concat!(
    r"<(?<pri>\d{1,5})>1 «time+» «host+» «ident+» (?<pid>[\d-]+) «msgid+» ",
    r"(?<extradata>\[.*?\]|-) (?<message>.+)$"
);
const BSD_START: &str = r"<(?<pri>\d+)>(?<time>[^ ]*  ?[^ ]* [^ ]*) ";
const BSD_END: &str = r"(?<ident>[\w/.-]*)(?:\[(?<pid>\d+)\])?(?:[^:]*:)? *(?<message>.*)$";

fn docker_daemon() -> Layout {
    pattern(&[r#"time="«time»" level=«level» "#, r#"msg="(?<msg>[^ ].*)""#])
}

fn mongodb() -> Layout {
    let start = r"^«time»\s+(?<severity>\w)\s+«component+»\s+\[(?<context>[^\]]+)\]\s+";
    pattern(&[start, r"(?<message>.*?) *(?<ms>\d+)?(?::?ms)?$"])
}

fn netfilter() -> Layout {
    let bytes = |count: usize| format!(r"[\da-f]{{2}}(?::[\da-f]{{2}}){{{}}}", count - 1);
    let (address, kind) = (bytes(6), bytes(2));
    let number = |key: &str, field: &str| format!(r"\s?(?:{key}=)?(?<{field}>\d*)");
    pattern(&[
        r"^<(?<pri>\d{1,5})>1 «time+» «host+» kernel - - - \[[\d.]*\] «logprefix»\s?",
        &format!("IN=«in» OUT=«out» MAC=(?<macsrc>{address}):(?<macdst>{address}):"),
        &format!("(?<ethtype>{kind}) SRC=«saddr» DST=«daddr» LEN=«len» TOS=«tos» PREC=«prec» "),
        r"TTL=«ttl» ID=«id» D*F*\s*PROTO=«proto»",
        &number("SPT", "sport"),
        &number("DPT", "dport"),
        &number("LEN", "protolen"),
        &number("WINDOW", "window"),
        r"\s?(?:RES=)?(?<res>0?x?\d*)\s?«flag»",
        &number("URGP", "urgp"),
    ])
}

fn container_file_name() -> Layout {
    let label = r"[a-z\d](?:[a-z\d-]*[a-z\d])?";
    pattern(&[
        &format!(r"(?<tag>[^.]+)?\.?(?<pod_name>{label}(?:\.{label})*)"),
        r"_(?<namespace_name>[^_]+)_(?<container_name>.+)-(?<docker_id>[a-z\d]{64})\.log$",
    ])
}
