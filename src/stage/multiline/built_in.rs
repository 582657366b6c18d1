//! The parsers that have a name. Those for traces take the lines that Fluent Bit's do, except `python`.

use schemars::JsonSchema;
use serde::Deserialize;

use super::container::Runtime;
use super::parser::Form;
use super::rules::Machine;
use crate::event::Regex;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BuiltIn {
    Java,
    Python,
    FluentBitPython,
    Go,
    Ruby,
    Cri,
    CriFile,
    Docker,
    DockerFile,
    DockerDriver,
}

/// The states that a rule is from, with spaces between them; its pattern; and where it leads.
pub type Rules = &'static [(&'static str, &'static str, &'static str)];

/// It also fits .NET and Node.
pub const JAVA: Rules = &[
    ("start", r".(?:Error|Exception|Throwable|V8 errors stack trace)[:\n\r]", "message"),
    ("message", r"^[ \t]*nested exception is:", "start"),
    ("message", r"^[\n\r]*$", "message"),
    (
        "message frames",
        r"^[ \t]+(?:at |eval at |--- End of inner exception stack trace ---$)",
        "frames",
    ),
    (
        "message frames",
        r"^--- End of stack trace from previous location where exception was thrown ---$",
        "frames",
    ),
    ("message frames", r"^[ \t]*(?:Suppressed|Caused by):", "message"),
    ("message frames", r"^[ \t]*.{3} \d+ (?:common frames omitted|more)", "frames"),
];

const TRACEBACK: &str = r"^Traceback \(most recent call last\):$";

/// Since 3.11 a frame may have several lines of source, with markers under them.
const PYTHON: Rules = &[
    ("start", TRACEBACK, "frames"),
    ("frames", r"\A[ \t]+\S", "frames"),
    ("frames", r"\A[A-Za-z_][\w.<>]*(?::|\r?$)", "start"),
];

/// It expects one line of source under each frame.
pub const FLUENT_BIT_PYTHON: Rules = &[
    ("start", TRACEBACK, "frames"),
    ("frames", r"^[ \t]+File ", "source"),
    ("frames", r"^[^\s.:()]+(?:\.[^\s.:()]+)*:", "start"),
    ("source", r"[^ \t]", "frames"),
];

pub const GO: Rules = &[
    ("start", r"\bpanic: ", "panic"),
    ("start", r"http: panic serving", "gap"),
    ("panic signal calls", r"^$", "gap"),
    ("panic", r"^\[signal ", "signal"),
    ("gap", r"^goroutine \d+ \[[^\]]+\]:$", "calls"),
    ("calls", r"^(?:created by |(?:[^\s:.]+\.)*[^\s:.()]+\()", "location"),
    ("location", r"^\s", "calls"),
];

const RUBY: Rules =
    &[("start", r".:\d+:in\s", "frames"), ("frames", r"^\s+from\s.*:\d+:in\s", "frames")];

impl BuiltIn {
    pub fn form(self) -> Form {
        let rules = match self {
            Self::Java => JAVA,
            Self::Python => PYTHON,
            Self::FluentBitPython => FLUENT_BIT_PYTHON,
            Self::Go => GO,
            Self::Ruby => RUBY,
            Self::Cri => return Form::Container(Runtime::Cri),
            Self::CriFile => return Form::Container(Runtime::CriFile),
            Self::Docker => return Form::Container(Runtime::Docker),
            Self::DockerFile => return Form::Container(Runtime::DockerFile),
            Self::DockerDriver => return Form::Container(Runtime::DockerDriver),
        };
        Form::Rules(machine(rules.iter().copied()))
    }
}

pub fn machine<'r>(rules: impl Iterator<Item = (&'r str, &'r str, &'r str)>) -> Machine {
    Machine::new(rules.map(|(from, pattern, to)| {
        (from.split(' ').collect(), Regex::new(pattern).expect("a built-in pattern"), to)
    }))
}
