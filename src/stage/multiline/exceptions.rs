//! One machine for the exceptions of several languages. It takes the lines that Fluentd's
//! `detect_exceptions` does, so what is joined there is joined here.

use schemars::JsonSchema;
use serde::Deserialize;

use super::built_in::{self, Rules};
use super::rules::Machine;

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(extend("enum" = ["all", "java", "javascript", "js", "csharp", "python", "py", "php", "go", "ruby", "rb", "dart"]))]
pub enum Language {
    All,
    #[serde(alias = "javascript", alias = "js", alias = "csharp")]
    Java,
    #[serde(alias = "py")]
    Python,
    Php,
    Go,
    #[serde(alias = "rb")]
    Ruby,
    Dart,
}

const THROWN: &str = r"(?:Error|Exception|Throwable|V8 errors stack trace)[:\n\r]";

/// What comes before the rules that Java shares with the parser `java`.
const JAVA_START: Rules = &[
    ("start", THROWN, "message"),
    ("nested", THROWN, "message"),
    ("message", r"^[ \t]*nested exception is:", "nested"),
];

const PHP: Rules = &[
    (
        "start",
        r"PHP (?:Warning|Notice|(?:Fatal|Parse) error):|exception '[^']+' with message '",
        "error",
    ),
    ("error", r"^Stack trace:", "calls"),
    ("calls", r"^#\d", "calls"),
    ("calls", r"^\s+thrown in ", "start"),
];

/// As Rails logs them.
const RUBY: Rules = &[
    ("start", r"Error \(.*\):$", "error"),
    ("error", r"^  $", "calls"),
    ("error calls", r"^[ \t].*\.rb:\d+:in `", "calls"),
];

const DART_FRAME: &str = r"^#\d+\s+.+\(.+\)$";

/// Three kinds of error quote the source or the call before their frames.
const DART: Rules = &[
    ("start", r"^Unhandled exception:$", "error"),
    (
        "error",
        concat!(
            "^(?:Assertion failed|Bad state|Cannot instantiate|Concurrent modification|Exception",
            "|Instance of|IntegerDivisionByZeroException|Invalid argument|Out of Memory|RangeError",
            "|Reading static variable|Stack Overflow|UnimplementedError|Unsupported operation)"
        ),
        "calls",
    ),
    ("error", r"^'.+':.", "type"),
    ("error", r"^FormatException", "format"),
    ("error", r"^NoSuchMethodError:", "method"),
    ("found", r"^Found:", "calls"),
    ("type format found calls", DART_FRAME, "calls"),
    ("calls", r"^<asynchronous suspension>$", "calls"),
    ("type", r".", "type_marker"),
    ("type_marker", r"\^", "two_gaps"),
    ("two_gaps", r"^$", "one_gap"),
    ("format", r".", "format_marker"),
    ("format_marker", r"\^", "one_gap"),
    ("one_gap", r"^$", "calls"),
    ("method", r"^Receiver:", "receiver"),
    ("receiver", r"^Tried calling:", "found"),
];

impl Language {
    const EACH: [Self; 6] = [Self::Java, Self::Python, Self::Php, Self::Go, Self::Ruby, Self::Dart];

    fn rules(self) -> [Rules; 2] {
        match self {
            Self::All => [&[], &[]],
            Self::Java => [JAVA_START, &built_in::JAVA[2..]],
            Self::Python => [built_in::FLUENT_BIT_PYTHON, &[]],
            Self::Php => [PHP, &[]],
            Self::Go => [built_in::GO, &[]],
            Self::Ruby => [RUBY, &[]],
            Self::Dart => [DART, &[]],
        }
    }
}

/// A line that could begin an exception of several languages begins that of the first.
pub fn machine(languages: &[Language]) -> Machine {
    let each = languages.iter().flat_map(|language| match language {
        Language::All => &Language::EACH[..],
        one => std::slice::from_ref(one),
    });
    let rules = each.flat_map(|&language| {
        let own = move |state: &str| match state {
            "start" => state.to_owned(),
            _ => format!("{state}{}", language as u8),
        };
        language.rules().into_iter().flatten().map(move |&(from, pattern, to)| {
            (from.split(' ').map(own).collect::<Vec<_>>().join(" "), pattern, own(to))
        })
    });
    let rules: Vec<_> = rules.collect();
    built_in::machine(
        rules.iter().map(|(from, pattern, to)| (from.as_str(), *pattern, to.as_str())),
    )
}
