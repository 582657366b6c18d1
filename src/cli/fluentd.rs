//! Fluentd's command line and variables, so that its images and units can run this binary.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, ArgMatches, Command};

/// Where the official images keep the file that `FLUENTD_CONF` names.
const IMAGE_FOLDER: &str = "/fluentd/etc";
const USUAL_FILE: &str = "/etc/fluent/fluent.conf";

enum Takes {
    Nothing,
    Value,
    MaybeValue,
}

enum Fate {
    /// It only tunes Fluentd.
    Ignored,
    /// Unless it has one of these values, for this cause.
    Refused(&'static [&'static str], &'static str),
}

const FLAGS: &[(&str, Option<char>, Takes, Fate)] = {
    use Fate::{Ignored, Refused};
    use Takes::{MaybeValue, Nothing, Value};
    const AS_USER: &str =
        "start logweir as that user and group, as with systemd's User= and Group=";
    &[
        ("plugin", Some('p'), Value, Ignored),
        ("load-path", Some('I'), Value, Ignored),
        ("require", Some('r'), Value, Ignored),
        ("gemfile", Some('g'), Value, Ignored),
        ("gem-path", Some('G'), Value, Ignored),
        ("no-supervisor", None, Nothing, Ignored),
        ("under-supervisor", None, Nothing, Ignored),
        ("workers", None, Value, Ignored),
        ("log-event-verbose", None, Nothing, Ignored),
        ("emit-error-log-interval", None, Value, Ignored),
        ("suppress-repeated-stacktrace", None, MaybeValue, Ignored),
        ("suppress-config-dump", None, Nothing, Ignored),
        ("use-v1-config", None, Nothing, Ignored),
        ("strict-config-value", None, Nothing, Ignored),
        ("enable-input-metrics", None, Nothing, Ignored),
        ("disable-input-metrics", None, Nothing, Ignored),
        ("enable-size-metrics", None, Nothing, Ignored),
        ("disable-shared-socket", None, Nothing, Ignored),
        ("conf-encoding", None, Value, Refused(&["utf-8", "utf8"], "save the file as UTF-8")),
        ("config-file-type", None, Value, Refused(&["guess"], "Fluentd's YAML files are not read")),
        ("use-v0-config", None, Nothing, Refused(&[], "files are read in the v1 syntax")),
        (
            "inline-config",
            Some('i'),
            Value,
            Refused(&[], "put the text into a file, and @include it"),
        ),
        (
            "without-source",
            None,
            Nothing,
            Refused(&[], "`logweir drain` delivers without listening"),
        ),
        (
            "with-source-only",
            None,
            Nothing,
            Refused(&[], "logweir buffers while an output is down"),
        ),
        ("user", None, Value, Refused(&[], AS_USER)),
        ("group", None, Value, Refused(&[], AS_USER)),
        ("setup", Some('s'), MaybeValue, Refused(&[], "logweir runs without a file, too")),
        (
            "show-plugin-config",
            None,
            Value,
            Refused(&[], "`logweir check` names what it cannot use"),
        ),
    ]
};

/// Adds the flags that have no meaning here. The help leaves them out.
pub fn accept_flags(command: Command) -> Command {
    command.args(FLAGS.iter().map(|(long, short, takes, _)| {
        let flag = Arg::new(long).long(long).short(*short).hide(true).action(ArgAction::Set);
        match takes {
            Takes::Nothing => flag.num_args(0).default_missing_value(""),
            Takes::Value => flag,
            Takes::MaybeValue => flag.num_args(0..=1).default_missing_value(""),
        }
    }))
}

/// Names those that were given, unless one must be refused.
pub fn ignored_flags(matches: &ArgMatches) -> Result<Vec<String>, String> {
    let given = FLAGS.iter().filter_map(|flag| Some((flag, matches.get_one::<String>(flag.0)?)));
    let name = |((long, .., fate), value): (&(_, _, _, Fate), &String)| match fate {
        Fate::Refused(harmless, cause) if !harmless.contains(&&*value.to_lowercase()) => {
            Err(format!("--{long} is not supported; {cause}"))
        }
        _ => Ok(format!("--{long}")),
    };
    given.map(name).collect()
}

/// The configuration file, where no flag names one. A program that stands in for Fluentd must not
/// fall back to the built-in configuration, which would only print the records.
pub fn usual_file(has_its_flags: bool) -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let in_image = |name: OsString| {
        Some(Path::new(IMAGE_FOLDER).join(&name))
            .filter(|path| path.exists())
            .unwrap_or(name.into())
    };
    let program = std::env::args_os().next().map(PathBuf::from).unwrap_or_default();
    let stands_in = has_its_flags || program.ends_with("fluentd") || program.ends_with("td-agent");
    (variable("FLUENTD_CONF").map(in_image))
        .or_else(|| variable("FLUENT_CONF").map(PathBuf::from))
        .or_else(|| stands_in.then(|| USUAL_FILE.into()))
}
