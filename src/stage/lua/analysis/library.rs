//! What the VM holds before the script runs, and how each part behaves.

/// A value that the script did not make.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Builtin<'a> {
    pub model: Model,
    pub library: Option<&'a str>,
    pub name: &'a str,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Model {
    /// A table whose contents [`member`] gives.
    Library,
    /// A table of strings.
    Settings,
    /// Any use beyond a test or a copy defeats the analysis.
    Unknown,
    /// Reaches outside the VM or has hidden state, but cannot touch the script's values. Its
    /// members and results, such as files, are the same.
    Effect,
    /// Reads its arguments and returns scalars.
    Pure,
    /// Like `Pure`, but not repeatable, so the top level must not call it.
    Volatile,
    /// Like `Volatile`, and may return a new table.
    Date,
    Type,
    Gsub,
    Gmatch,
    /// Any function of `string`.
    StringFunction,
    Pairs,
    Next,
    /// Returns or throws some of its arguments.
    Relay,
    Pcall,
    Insert,
    Remove,
    Sort,
    Pack,
    Unpack,
}

impl Builtin<'_> {
    pub fn full_name(&self) -> String {
        match self.library {
            Some(library) => format!("{library}.{}", self.name),
            None => self.name.to_owned(),
        }
    }
}

/// The model of a predefined global.
pub(super) fn global(name: &str) -> Option<Model> {
    Some(match name {
        "string" | "table" | "math" | "bit" | "os" => Model::Library,
        "FLB_ENV" => Model::Settings,
        "tostring" | "tonumber" | "flb_null" => Model::Pure,
        "print" => Model::Volatile,
        "io" | "collectgarbage" | "gcinfo" => Model::Effect,
        "type" => Model::Type,
        "pairs" | "ipairs" => Model::Pairs,
        "next" => Model::Next,
        "select" | "assert" | "error" => Model::Relay,
        "pcall" => Model::Pcall,
        "unpack" => Model::Unpack,
        "_G" | "_VERSION" | "coroutine" | "debug" | "dofile" | "ffi" | "getfenv"
        | "getmetatable" | "jit" | "load" | "loadfile" | "loadstring" | "module" | "newproxy"
        | "package" | "rawequal" | "rawget" | "rawlen" | "rawset" | "require" | "setfenv"
        | "setmetatable" | "xpcall" => Model::Unknown,
        _ => return None,
    })
}

/// A library's member, or any of them when `key` is not known.
pub(super) fn member<'a>(library: &'a str, key: Option<&'a str>) -> Option<Builtin<'a>> {
    let model = match (library, key) {
        ("string", None) => Model::StringFunction,
        (_, None) => Model::Unknown,
        ("string", Some(name)) => match name {
            "gsub" => Model::Gsub,
            "gmatch" => Model::Gmatch,
            "byte" | "char" | "dump" | "find" | "format" | "len" | "lower" | "match" | "rep"
            | "reverse" | "sub" | "upper" => Model::Pure,
            _ => return None,
        },
        ("table", Some(name)) => match name {
            "concat" | "getn" | "maxn" => Model::Pure,
            "insert" => Model::Insert,
            "remove" => Model::Remove,
            "sort" => Model::Sort,
            "pack" => Model::Pack,
            "unpack" => Model::Unpack,
            "foreach" | "foreachi" | "move" => Model::Unknown,
            _ => return None,
        },
        ("math", Some("random" | "randomseed")) => Model::Effect,
        ("math" | "bit", _) | ("os", Some("getenv" | "difftime")) => Model::Pure,
        ("os", Some("time" | "clock")) => Model::Volatile,
        ("os", Some("date")) => Model::Date,
        ("os", _) => Model::Effect,
        _ => Model::Unknown,
    };
    Some(Builtin { model, library: Some(library), name: key.unwrap_or("*") })
}
