//! What follows the time in RFC 3164: `host ident[pid]: message`, of which senders leave out any part.

use std::net::Ipv6Addr;

use super::{Fields, Quirks, Syslog, chomp};

impl Syslog {
    pub(super) fn bsd(&self, text: &str, fields: &mut Fields<'_>) -> Option<()> {
        let text = chomp(text);
        let message = match (self.quirks, text.split_once(' ')) {
            // HAProxy and the C library name no host.
            (None, Some((first, rest)))
                if !first.contains(':') || first.parse::<Ipv6Addr>().is_ok() =>
            {
                fields.add("host", first);
                tagged(rest, false, fields)
            }
            (None, _) => tagged(text, false, fields),
            (Some(quirks), split) => {
                let (host, rest) = split?;
                fields.add("host", host);
                match quirks {
                    Quirks::Fluentd => up_to_any_colon(rest, fields),
                    Quirks::FluentdString => tagged(rest, self.colonless_ident, fields),
                }
            }
        };
        fields.add("message", message);
        Some(())
    }
}

/// Takes a first word such as `ident[pid]:`, and gives the message.
fn tagged<'t>(text: &'t str, colon_is_optional: bool, fields: &mut Fields<'_>) -> &'t str {
    let Some((word, message)) = text.split_once(' ') else { return text };
    let Some(tag) = word.strip_suffix(':').or(colon_is_optional.then_some(word)) else {
        return text;
    };
    match tag.strip_suffix(']').and_then(|tag| tag.split_once('[')) {
        Some((ident, pid)) => {
            fields.add("ident", ident);
            fields.add("pid", pid);
        }
        None => fields.add("ident", tag),
    }
    message
}

/// Fluentd's pattern, whose message starts after the first colon, wherever that is.
fn up_to_any_colon<'t>(text: &'t str, fields: &mut Fields<'_>) -> &'t str {
    let (ident, mut rest) = text.split_at(text.find([' ', ':', '[']).unwrap_or(text.len()));
    fields.add("ident", ident);
    if let Some((pid, after)) = rest.strip_prefix('[').and_then(|inner| inner.split_once(']'))
        && !pid.is_empty()
        && pid.bytes().all(|byte| byte.is_ascii_digit())
    {
        fields.add("pid", pid);
        rest = after;
    }
    rest.split_once(':').map_or(rest, |(_, message)| message).trim_start_matches(' ')
}
