use std::fmt::{self, Display};

use serde::de::{Expected, Unexpected};

use super::Span;

/// The outcome of reading settings.
pub type Result<T> = std::result::Result<T, Error>;

/// A fault in a configuration. It never quotes the source line, which may hold a secret.
#[derive(Debug, Clone)]
pub struct Error {
    span: Option<Span>,
    message: String,
}

impl Error {
    /// It is reported at the line of its component. [`Span::error`] gives a more exact place.
    pub fn new(message: impl Display) -> Self {
        Self { span: None, message: message.to_string() }
    }

    /// Fails with all of `errors`, a line for each, if there are any.
    pub(crate) fn all(mut errors: Vec<Self>) -> Result<()> {
        errors.sort_by_key(|error| error.span.as_ref().map(|span| (span.file.clone(), span.line)));
        let mut lines: Vec<_> = errors.iter().map(Self::to_string).collect();
        lines.dedup();
        if lines.is_empty() { Ok(()) } else { Err(Self::new(lines.join("\nerror: "))) }
    }

    /// All the values, or all the errors.
    pub(crate) fn gather<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
        let mut errors = Vec::new();
        let values = results
            .into_iter()
            .filter_map(|result| result.map_err(|error| errors.push(error)).ok())
            .collect();
        Self::all(errors).map(|()| values)
    }

    /// Places the error, unless it already has a more exact place.
    #[must_use]
    pub(crate) fn at(mut self, span: &Span) -> Self {
        self.span.get_or_insert_with(|| span.clone());
        self
    }

    #[must_use]
    pub(crate) fn moved_to(self, span: &Span) -> Self {
        span.error(self.message)
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.span {
            Some(span) => write!(f, "{span}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Error {}

impl serde::de::Error for Error {
    fn custom<T: Display>(message: T) -> Self {
        Self::new(message)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Map => "a map",
            Unexpected::Seq => "a list",
            Unexpected::Unit => "nothing",
            _ => "a single value",
        };
        Self::new(format!("expected {expected}, found {found}"))
    }

    fn unknown_field(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown key {name:?}; {}", suggestion(name, known)))
    }

    fn unknown_variant(name: &str, known: &'static [&'static str]) -> Self {
        Self::new(format!("unknown choice {name:?}; {}", suggestion(name, known)))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::new(format!("the key `{name}` is missing"))
    }
}

/// Says that `name` is none of the `known` names of a `what`, and suggests one.
pub fn no_such(what: &str, name: &str, known: &[impl AsRef<str>]) -> String {
    format!("there is no {what} {name:?}; {}", suggestion(name, known))
}

/// Names the nearest of the `known` names, or all of them when none is near.
pub fn suggestion(name: &str, known: &[impl AsRef<str>]) -> String {
    let all: Vec<_> = known.iter().map(AsRef::as_ref).collect();
    near_miss(name, known).unwrap_or_else(|| match all.is_empty() {
        true => "there is none to choose from".to_owned(),
        false => format!("expected one of: {}", all.join(", ")),
    })
}

pub fn near_miss(name: &str, known: &[impl AsRef<str>]) -> Option<String> {
    let name = name.to_lowercase();
    let rate = |known: &str| strsim::jaro_winkler(&name, &known.to_lowercase());
    let rated = known.iter().map(|known| (rate(known.as_ref()), known.as_ref()));
    let (likeness, nearest) = rated.max_by(|a, b| a.0.total_cmp(&b.0))?;
    (likeness > 0.8).then(|| format!("did you mean `{nearest}`?"))
}
