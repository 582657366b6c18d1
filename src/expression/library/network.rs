//! URI, and the addresses of `Socket.ip_address_list`.

use std::net::IpAddr;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use regex::Regex;

use super::{Answer, Call};
use crate::expression::fault::{INVALID_URI, NO_METHOD, raise, unsupported};
use crate::expression::machine::Machine;
use crate::expression::value::Val;

/// RFC 3986, except that a query may hold anything.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let of = |more: &str| format!(r"(?:%[[:xdigit:]]{{2}}|[[:word:].~!$&'()*+,;={more}-])");
    let (user, host, path, fragment) = (of(":"), of(""), of(":@/"), of(":@/?"));
    let authority =
        format!(r"//(?:(?<user>{user}*)@)?(?<host>\[[^\]]*\]|{host}+)?(?::(?<port>[0-9]*))?");
    let pattern = format!(
        r"\A(?:(?<scheme>[[:alpha:]][[:alnum:]+.-]*):)?(?<authority>{authority})?(?<path>{path}*)(?:\?(?<query>[^#]*))?(?:#(?<fragment>{fragment}*))?\z"
    );
    Regex::new(&pattern).expect("a constant")
});

const ESCAPED_IN_QUERY: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'\'').add(b'<').add(b'>').add(b'`');

pub struct Uri<'a> {
    /// In lower case.
    scheme: Option<&'a str>,
    user_info: Option<&'a str>,
    host: Option<&'a str>,
    port: Option<u64>,
    /// After a scheme, one that is not absolute is opaque, and takes in the query.
    path: &'a str,
    is_opaque: bool,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

/// `URI.parse`
pub fn parse<'a>(m: &Machine<'a>, text: Val<'a>) -> Answer<'a> {
    let invalid = || raise(INVALID_URI, "bad URI");
    let text = text.text().ok().filter(|text| text.is_ascii());
    let Some(found) = text.and_then(|text| REFERENCE.captures(text)) else { return invalid() };
    let part = |name| found.name(name).map(|part| part.as_str());
    let (path, host) = (part("path").unwrap_or_default(), part("host"));
    let is_rootless = !path.is_empty() && !path.starts_with('/');
    let scheme = part("scheme").map(|scheme| &*m.bump.alloc_str(&scheme.to_ascii_lowercase()));
    let literal = host.and_then(|host| host.strip_prefix('[')?.strip_suffix(']'));
    if matches!(scheme, Some("file" | "ftp" | "ldap" | "ldaps" | "mailto"))
        || literal.is_some_and(|it| scheme.is_none() || it.starts_with('v'))
    {
        return unsupported("a URI of this kind");
    }
    let is_opaque = is_rootless && scheme.is_some();
    let query = part("query").map(|query| match is_opaque {
        true => query.to_owned(),
        false => query.replace(['\t', '\r', '\n'], ""),
    });
    let is_bad_escape =
        |three: &[u8]| three[0] == b'%' && !three[1..].iter().any(u8::is_ascii_hexdigit);
    let starts_badly =
        scheme.is_none() && path.split('/').next().is_some_and(|it| it.contains(':'));
    if starts_badly
        || is_rootless && part("authority").is_some()
        || literal.is_some_and(|it| it.parse::<std::net::Ipv6Addr>().is_err())
        || !is_opaque && query.iter().any(|query| query.as_bytes().windows(3).any(is_bad_escape))
    {
        return invalid();
    }
    let query = query.map(|query| match is_opaque {
        true => &*m.bump.alloc_str(&query),
        false => m.bump.alloc_str(&percent_encode(query.as_bytes(), ESCAPED_IN_QUERY).to_string()),
    });
    let port = part("port").filter(|port| !port.is_empty()).map(str::parse).transpose();
    let port = port.or_else(|_| unsupported("so long a port"))?;
    let (user_info, fragment) = (part("user").filter(|it| !it.is_empty()), part("fragment"));
    let uri = Uri { scheme, user_info, host, port, path, is_opaque, query, fragment };
    Ok(Val::Uri(m.bump.alloc(uri)))
}

impl Uri<'_> {
    fn usual_port(&self) -> Option<u64> {
        match self.scheme? {
            "http" | "ws" => Some(80),
            "https" | "wss" => Some(443),
            _ => None,
        }
    }

    pub fn to_s(&self) -> String {
        let marked = |before, part: Option<&str>, after| {
            part.map(|part| [before, part, after].concat()).unwrap_or_default()
        };
        let port = self.port.filter(|_| self.port != self.usual_port()).map(|it| it.to_string());
        let has_slashes = self.host.is_some() || self.scheme == Some("postgres") && !self.is_opaque;
        [
            marked("", self.scheme, ":"),
            marked("//", has_slashes.then_some(""), ""),
            marked("", self.user_info, "@"),
            marked("", self.host, ""),
            marked(":", port.as_deref(), ""),
            self.path.to_owned(),
            marked("?", self.query, ""),
            marked("#", self.fragment, ""),
        ]
        .concat()
    }
}

pub fn uri_method<'a>(m: &Machine<'a>, uri: &'a Uri<'a>, call: Call<'a>) -> Answer<'a> {
    let text = match call.name {
        "scheme" => uri.scheme,
        "userinfo" => uri.user_info,
        "user" => uri.user_info.and_then(|it| it.split(':').next()),
        "password" => uri.user_info.and_then(|it| Some(it.split_once(':')?.1)),
        "host" => uri.host,
        "hostname" => uri.host.map(|host| host.trim_matches(['[', ']'])),
        "port" => {
            return Ok(uri.port.or(uri.usual_port()).map_or(Val::Nil, |it| Val::Int(it.into())));
        }
        "request_uri" if !matches!(uri.scheme, Some("http" | "https")) => {
            return match uri.usual_port() {
                Some(_) => call.missing(Val::Uri(uri)),
                None => raise(NO_METHOD, "undefined method `request_uri` for URI::Generic"),
            };
        }
        "path" | "query" | "request_uri" if uri.is_opaque => None,
        "path" => Some(uri.path),
        "query" => uri.query,
        "fragment" => uri.fragment,
        "request_uri" => {
            let path = if uri.path.is_empty() { "/" } else { uri.path };
            return Ok(m.copied(uri.query.map_or(path.to_owned(), |it| format!("{path}?{it}"))));
        }
        "to_s" if call.args.is_empty() => return Ok(m.copied(uri.to_s())),
        _ => return call.missing(Val::Uri(uri)),
    };
    Ok(m.string_or_nil(text.map(str::as_bytes)))
}

/// In the system's order.
pub fn own_addresses<'a>(m: &Machine<'a>) -> Answer<'a> {
    let all = if_addrs::get_if_addrs().or_else(|_| unsupported("this system's interfaces"))?;
    m.array(all.iter().map(|interface| Val::Address(interface.ip())))
}

pub fn address_method<'a>(m: &Machine<'a>, address: IpAddr, call: Call<'a>) -> Answer<'a> {
    let is_link_local = matches!(address, IpAddr::V6(it) if it.is_unicast_link_local());
    Ok(Val::Bool(match call.name {
        // Ruby adds the interface's name to a link-local one.
        "ip_address" if !is_link_local => return Ok(m.copied(address.to_string())),
        "ipv4?" => address.is_ipv4(),
        "ipv6?" => address.is_ipv6(),
        "ipv4_private?" => matches!(address, IpAddr::V4(it) if it.is_private()),
        "ipv4_loopback?" => address.is_ipv4() && address.is_loopback(),
        "ipv4_multicast?" => address.is_ipv4() && address.is_multicast(),
        "ipv6_loopback?" => address.is_ipv6() && address.is_loopback(),
        "ipv6_linklocal?" => is_link_local,
        _ => return call.missing(Val::Address(address)),
    }))
}
