//! Where a record goes: its URL and its headers.
//!
//! A record's text fills the one place that a template gives it. It adds no path segment, query
//! parameter or header, and names no host but those that are allowed. No message here quotes a
//! template, which may hold a secret.
//!
//! A partition's key is the URL and the values of the varying headers, a line each. Or it is
//! [`UNSENDABLE`] and the reason. Where nothing varies it is empty.

use reqwest::Url;
use reqwest::header::{HOST, HeaderMap, HeaderName};

use crate::event::{Batch, Features, Record, Renderer, Template};
use crate::net::http_client::{escaped, header_name, parse_url, secret_header};
use crate::output::{Cause, Partitions};
use crate::settings::{Node, Pairs, Result, Secret, Span, Spanned};

pub type HeaderForms = Pairs<String, Secret>;

/// For a URL and for a header's value. Past 8 KiB, many servers just close the connection.
const MAX_BYTES: usize = 8000;
const UNSENDABLE: char = '!';
/// Stands for a value that a path lacks.
const MISSING: &str = "\0";

pub struct Target {
    pub url: Url,
    pub headers: HeaderMap,
}

pub struct Targets {
    /// The URL itself, or one with made-up values for its placeholders.
    sample: Url,
    /// Scheme and authority, path, and query.
    url: Option<[Template; 3]>,
    allowed_hosts: Vec<String>,
    fixed_headers: HeaderMap,
    headers: Vec<(HeaderName, Template)>,
}

impl Targets {
    pub fn new(
        url: &Spanned<Secret>,
        allowed_hosts: Vec<Spanned<String>>,
        headers: Vec<(Spanned<String>, Node)>,
        features: &Features,
    ) -> Result<Self> {
        let text = url.value.expose();
        let (sample, templates) = match text.contains("${") || features.time_zone.is_some() {
            true => url_templates(text, &url.span, features).map(|(url, it)| (url, Some(it)))?,
            false => (parse_url(url, "https://logs.example.com/ingest")?, None),
        };
        let host_varies = templates.as_ref().is_some_and(|[origin, ..]| !origin.is_fixed());
        if host_varies == allowed_hosts.is_empty() {
            return Err(url
                .span
                .error("a placeholder in the host and `allowed_hosts` go together"));
        }
        let mut targets = Self {
            sample,
            url: templates,
            allowed_hosts: allowed_hosts.iter().map(host_pattern).collect::<Result<_>>()?,
            fixed_headers: HeaderMap::new(),
            headers: Vec::new(),
        };
        headers.iter().try_for_each(|(name, value)| targets.add_header(name, value, features))?;
        Ok(targets)
    }

    fn add_header(&mut self, name: &Spanned<String>, value: &Node, all: &Features) -> Result<()> {
        let known = header_name(name)?;
        let text = match value.text() {
            Some(text) => {
                secret_header(text).map_err(|error| error.at(&value.span))?;
                match template(text, &value.span, all)? {
                    fixed if fixed.is_fixed() => fixed.literal_text().collect(),
                    _ if known == HOST => {
                        return Err(name.span.error("a record cannot choose this header"));
                    }
                    varying => {
                        self.headers.push((known, varying));
                        return Ok(());
                    }
                }
            }
            None => value.parse::<Secret>()?.expose().to_owned(),
        };
        let text = secret_header(&text).map_err(|error| error.at(&name.span))?;
        self.fixed_headers.insert(known, text);
        Ok(())
    }

    pub fn sample_url(&self) -> &Url {
        &self.sample
    }

    pub fn fixed_headers(&self) -> &HeaderMap {
        &self.fixed_headers
    }

    /// What the configuration has in the varying headers.
    pub fn header_text(&self) -> impl Iterator<Item = &str> {
        self.headers.iter().flat_map(|(_, template)| template.literal_text())
    }

    /// Whether records of the same time can differ in their targets.
    pub fn are_many(&self) -> bool {
        self.templates().any(Template::uses_record)
    }

    pub fn has_many_hosts(&self) -> bool {
        !self.allowed_hosts.is_empty()
    }

    fn templates(&self) -> impl Iterator<Item = &Template> {
        self.url.iter().flatten().chain(self.headers.iter().map(|(_, template)| template))
    }

    pub fn partition(&self, batch: &Batch, keys: &mut Partitions) {
        if self.templates().next().is_none() {
            return keys.push("", batch.len());
        }
        let is_by_tag = !self.templates().any(|it| it.uses_fields() || it.uses_time());
        let run = if is_by_tag { batch.len().max(1) } else { 1 };
        let mut renderers: Vec<_> = self.templates().map(Template::renderer).collect();
        let (url, headers) = renderers.split_at_mut(if self.url.is_some() { 3 } else { 0 });
        let mut key = String::new();
        for record in batch.records().step_by(run) {
            key.clear();
            let written = write_url(url, record, &mut key)
                .and_then(|()| write_headers(headers, record, &mut key));
            if let Err(fault) = written {
                key.clear();
                key.push(UNSENDABLE);
                key.push_str(fault);
            }
            keys.push(&key, run);
        }
    }

    pub fn of_key(&self, key: &str) -> std::result::Result<Target, Cause> {
        let invalid = |fault| Cause::new("invalid_target", fault);
        if let Some(fault) = key.strip_prefix(UNSENDABLE) {
            return Err(invalid(fault));
        }
        let mut lines = key.split('\n');
        let url = match lines.next().filter(|url| !url.is_empty()) {
            Some(url) => Url::parse(url).map_err(|_| invalid("the record makes no valid URL"))?,
            None => self.sample.clone(),
        };
        let host = url.host_str().unwrap_or_default();
        let allows = |pattern: &String| match pattern.strip_prefix('*') {
            Some(suffix) => host.ends_with(suffix),
            None => host == pattern,
        };
        if self.has_many_hosts() && !self.allowed_hosts.iter().any(allows) {
            return Err(invalid("the record's host is not among `allowed_hosts`"));
        }
        let header = |((name, _), text): (&(HeaderName, _), &str)| {
            Ok((name.clone(), secret_header(text).map_err(|_| invalid("a header is invalid"))?))
        };
        let headers: std::result::Result<_, Cause> =
            self.headers.iter().zip(lines).map(header).collect();
        Ok(Target { url, headers: headers? })
    }
}

fn template(text: &str, span: &Span, features: &Features) -> Result<Template> {
    Template::parse(text, features).map_err(|_| {
        span.error(
            "this is no template; write ${tag}, ${tag[0]} or ${$.field}, $$ for a dollar sign, and \
             with `time_zone`, %% for a percent sign and no time finer than a second",
        )
    })
}

fn host_pattern(pattern: &Spanned<String>) -> Result<String> {
    let name = pattern.value.strip_prefix("*.").unwrap_or(&pattern.value);
    match is_host_text(name) && !name.is_empty() {
        true => Ok(pattern.value.to_ascii_lowercase()),
        false => Err(pattern.span.error("expected a host's name, or `*.` and a domain")),
    }
}

fn is_host_text(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

fn url_templates(text: &str, span: &Span, features: &Features) -> Result<(Url, [Template; 3])> {
    // With each placeholder blanked out, the delimiters that remain are the URL's own.
    let blank = |piece: &str| match piece.starts_with("${") {
        true => MISSING.repeat(piece.len()),
        false => piece.to_owned(),
    };
    let outline: String = Template::pieces(text).map(blank).collect();
    let end_from = |start: usize, marks: &[char]| {
        outline[start..].find(marks).map_or(outline.len(), |at| start + at)
    };
    let authority = outline.find("://").map_or(0, |at| at + 3);
    let path = end_from(authority, &['/', '\\', '?', '#']);
    let query = end_from(path, &['?', '#']);
    let host = outline[..path].rfind('@').map_or(authority, |at| at + 1).min(path);
    let port = end_from(host, &[':', '[']).min(path);
    if outline[..host].contains(MISSING) || outline[port..path].contains(MISSING) {
        return Err(span.error("a URL's scheme, user and port cannot have placeholders"));
    }
    let made_up = |piece| if str::starts_with(piece, "${") { "x" } else { piece };
    let sample = Url::parse(&Template::pieces(text).map(made_up).collect::<String>())
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && authority > 0 && path > host)
        .filter(|_| !text.contains(char::is_control) && !has_dot_segment(&outline[path..query]))
        .ok_or_else(|| span.error("expected a URL such as https://logs.example.com/${tag}"))?;
    let templates = [
        template(&text[..path], span, &Features::default())?,
        template(&text[path..query], span, &Features { missing: MISSING, ..features.clone() })?,
        template(&text[query..end_from(query, &['#'])], span, features)?,
    ];
    Ok((sample, templates))
}

/// No escape helps here: clients and servers take `%2E%2E` for a step up as well.
fn has_dot_segment(path: &str) -> bool {
    const DOTS: [&str; 6] = [".", "..", "%2e", "%2e.", ".%2e", "%2e%2e"];
    path.split(['/', '\\']).any(|segment| DOTS.iter().any(|it| it.eq_ignore_ascii_case(segment)))
}

fn escape(text: &mut String, start: usize) {
    let value = &text[start..];
    let pieces = escaped(value);
    if pieces.clone().map(str::len).sum::<usize>() > value.len() {
        let escaped: String = pieces.collect();
        text.replace_range(start.., &escaped);
    }
}

type Written = std::result::Result<(), &'static str>;

fn write_url<'a>(parts: &mut [Renderer<'_, 'a>], record: Record<'a>, key: &mut String) -> Written {
    let [origin, path, query] = parts else { return Ok(()) };
    let (time, mut outcome) = (record.entry.time, Ok(()));
    origin.render_cleaned(record, time, None, key, |text, start| {
        if !is_host_text(&text[start..]) {
            outcome = Err("the record's value cannot be part of a host's name");
        }
    });
    let path_start = key.len();
    path.render_cleaned(record, time, None, key, |text, start| {
        if &text[start..] == MISSING {
            outcome = Err("the record has no value for a placeholder in the URL's path");
        }
        escape(text, start);
    });
    if has_dot_segment(&key[path_start..]) {
        return Err("the record would put `.` or `..` into the URL's path");
    }
    query.render_cleaned(record, time, None, key, escape);
    if key.len() > MAX_BYTES { Err("the record makes a URL of over 8,000 bytes") } else { outcome }
}

fn write_headers<'a>(
    headers: &mut [Renderer<'_, 'a>],
    record: Record<'a>,
    key: &mut String,
) -> Written {
    for header in headers {
        key.push('\n');
        let start = key.len();
        header.render(record, record.entry.time, None, key);
        if key.len() - start > MAX_BYTES {
            return Err("the record makes a header of over 8,000 bytes");
        }
        if key[start..].bytes().any(|byte| byte.is_ascii_control() && byte != b'\t') {
            return Err("the record would put a control character into a header");
        }
    }
    Ok(())
}
