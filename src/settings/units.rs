use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use super::files::{self, Role};
use super::{Error, Result, Span, Spanned};

/// Bytes, above zero: `512KiB`, `4MiB`, `10GB`. `MB` is decimal and `MiB` binary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "size")]
#[schemars(extend("type" = ["string", "number"], "pattern" = r"^\s*[0-9.]+\s*([kKmMgGtTpPeE][iI]?)?[bB]?\s*$"))]
#[schemars(extend("patternErrorMessage" = "Expected a size, such as 512KiB or 4MiB."))]
pub struct Size(pub u64);

impl Size {
    pub(crate) const fn mib(count: u64) -> Self {
        Self(count << 20)
    }

    /// The size, for things in memory.
    pub fn bytes(self) -> usize {
        usize::try_from(self.0).unwrap_or(usize::MAX)
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        match text.parse::<bytesize::ByteSize>() {
            Ok(size) if size.as_u64() > 0 => Ok(Self(size.as_u64())),
            _ => Err(format!("{text:?} is not a size above zero, such as 512KiB or 4MiB")),
        }
    }
}

/// A length of time above zero: `250ms`, `30s`, `1h 30m`, `7d`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "duration")]
#[schemars(extend("pattern" = r"^\+?([0-9].*[a-zA-Z:]|[pP])"))]
#[schemars(extend("patternErrorMessage" = "Expected a duration, such as 250ms, 30s or 7d."))]
pub struct Period(pub Duration);

impl Period {
    /// Keeps every deadline within what the clock can hold.
    pub(crate) const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

    pub(crate) const fn seconds(count: u64) -> Self {
        Self(Duration::from_secs(count))
    }
}

impl TryFrom<String> for Period {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse::<jiff::Span>()
            .and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()))
            .and_then(Duration::try_from)
            .ok()
            .filter(|duration| !duration.is_zero() && *duration <= Self::LONGEST)
            .map(Self)
            .ok_or_else(|| {
                format!("{text:?} is not a duration above zero, such as 250ms, 30s or 7d")
            })
    }
}

/// In octal, such as `"0660"`.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String", title = "permissions")]
pub struct FileMode(pub u32);

impl TryFrom<String> for FileMode {
    type Error = &'static str;

    fn try_from(text: String) -> std::result::Result<Self, Self::Error> {
        let bits = u32::from_str_radix(&text, 8).ok().filter(|bits| *bits <= 0o7777);
        bits.map(Self).ok_or("expected permissions in octal, such as 0660")
    }
}

/// A path, relative to the folder of the file that names it.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(from = "Spanned<PathBuf>")]
#[schemars(with = "String", title = "file")]
pub struct FilePath {
    /// With a relative one resolved.
    pub path: PathBuf,
    /// Where it was named.
    pub span: Span,
}

impl From<Spanned<PathBuf>> for FilePath {
    fn from(Spanned { value, span }: Spanned<PathBuf>) -> Self {
        Self { path: span.folder().join(value), span }
    }
}

impl FilePath {
    /// Its content. If a constructor reads it, a change of the file reloads the component.
    pub fn read(&self) -> Result<Vec<u8>> {
        files::read(&self.path, Role::Configuration)
            .map_err(|error| unreadable(&self.path, &error).at(&self.span))
    }
}

/// Reads a UTF-8 file, without its byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_as(Role::Configuration, path)
}

pub fn read_text_as(role: Role, path: &Path) -> Result<String> {
    let text = files::read(path, role).and_then(|bytes| std::io::read_to_string(&bytes[..]));
    let text = text.map_err(|error| unreadable(path, &error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn unreadable(path: &Path, error: &std::io::Error) -> Error {
    Error::new(format!("cannot read {}: {error}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_periods_parse_as_people_write_them() {
        let size = |text: &str| Size::try_from(text.to_owned()).map(|size| size.0).ok();
        assert_eq!(size("4MiB"), Some(4 << 20));
        assert_eq!(size("4 mb"), Some(4_000_000));
        assert_eq!(size("1Gi"), Some(1 << 30));
        assert_eq!(size("1024"), Some(1024));
        assert_eq!((size("0"), size("lots")), (None, None));

        let millis = |text: &str| Period::try_from(text.to_owned()).map(|p| p.0.as_millis()).ok();
        assert_eq!(millis("250ms"), Some(250));
        assert_eq!(millis("1.5s"), Some(1500));
        assert_eq!(millis("7d"), Some(7 * 86_400_000));
        assert_eq!((millis("5"), millis("-1s"), millis("0s")), (None, None, None));
    }
}
