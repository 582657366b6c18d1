//! The fields of HTML forms and of queries. Values stay bytes, because one may hold MessagePack.

use std::borrow::Cow;

use memchr::memmem;

pub type Field<'f> = (Cow<'f, [u8]>, Cow<'f, [u8]>);

/// `name=value&...`. A name without `=` has an empty value.
pub fn url_encoded(form: &[u8]) -> impl Iterator<Item = Field<'_>> {
    form.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
        let (name, value) = pair.split_at(memchr::memchr(b'=', pair).unwrap_or(pair.len()));
        (unescape(name), unescape(value.get(1..).unwrap_or_default()))
    })
}

pub fn unescape(text: &[u8]) -> Cow<'_, [u8]> {
    if !text.contains(&b'+') {
        return percent_encoding::percent_decode(text).into();
    }
    let spaced: Vec<_> = text.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
    percent_encoding::percent_decode(&spaced).collect()
}

/// The named parts of `multipart/form-data` that a boundary closes.
pub fn multipart<'f>(
    form: &'f [u8],
    content_type: &str,
) -> impl Iterator<Item = Field<'f>> + use<'f> {
    let line =
        parameter(content_type.as_bytes(), b"boundary").map(|name| [b"\r\n--", name].concat());
    let finder = line.map(|line| memmem::Finder::new(&line).into_owned());
    let first = finder.as_ref().and_then(|finder| {
        let opening = &finder.needle()[2..];
        memmem::find(form, opening).map(|at| &form[at + opening.len()..])
    });
    let mut rest = first.unwrap_or_default();
    let parts = std::iter::from_fn(move || {
        let finder = finder.as_ref().filter(|_| !rest.starts_with(b"--"))?;
        let part = rest.split_off(..finder.find(rest)?)?;
        rest = &rest[finder.needle().len()..];
        Some(part)
    });
    parts.filter_map(|part| {
        let (head, value) = part.split_at(memmem::find(part, b"\r\n\r\n")?);
        let name = head.split(|&byte| byte == b'\n').find_map(|line| {
            let (header, rest) = line.split_at_checked(20)?;
            header
                .eq_ignore_ascii_case(b"content-disposition:")
                .then(|| parameter(rest, b"name"))?
        })?;
        Some((name.into(), value[4..].into()))
    })
}

/// From a header's value, such as `form-data; name="json"`.
fn parameter<'h>(header: &'h [u8], name: &[u8]) -> Option<&'h [u8]> {
    header.split(|&byte| byte == b';').find_map(|pair| {
        let (key, value) = pair.trim_ascii().split_at_checked(name.len())?;
        let value = value.strip_prefix(b"=").filter(|_| key.eq_ignore_ascii_case(name))?;
        Some(value.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(value))
    })
}
