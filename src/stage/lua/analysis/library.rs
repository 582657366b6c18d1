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
    /// Like `Pure`, and may return new tables.
    Decode,
    /// Like `Volatile`, and may return a new table.
    Date,
    /// Changes how its library behaves, which is state unless the top level does it.
    Configure,
    /// Returns a library of this name.
    Open(&'static str),
    Require,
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
        "require" => Model::Require,
        "unpack" => Model::Unpack,
        "_G" | "_VERSION" | "coroutine" | "debug" | "dofile" | "ffi" | "getfenv"
        | "getmetatable" | "jit" | "load" | "loadfile" | "loadstring" | "module" | "newproxy"
        | "package" | "rawequal" | "rawget" | "rawlen" | "rawset" | "setfenv" | "setmetatable"
        | "xpcall" => Model::Unknown,
        _ => return None,
    })
}

/// The library that `require` gives for this name without reading a file.
pub(super) fn module(name: &str) -> Option<&'static str> {
    let name = if name == "cjson.safe" { "cjson" } else { name };
    ["bit", "cjson", "logweir", "math", "os", "string", "table"]
        .into_iter()
        .find(|&own| own == name)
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
        ("cjson", Some(name)) => match name {
            "encode" | "null" | "_NAME" | "_VERSION" => Model::Pure,
            "decode" => Model::Decode,
            "new" => Model::Open("cjson"),
            "empty_array" => Model::Library,
            _ if name.starts_with("encode_") || name.starts_with("decode_") => Model::Configure,
            _ => Model::Unknown,
        },
        ("logweir", Some(name)) => match name {
            "DROP" | "KEEP" | "REPLACE" | "REPLACE_RECORD" => Model::Pure,
            "format_time" | "nanoseconds" | "hash" | "hmac" => Model::Pure,
            "parse_time" => Model::Decode,
            "now" | "received" => Model::Date,
            "log" | "set_tag" => Model::Volatile,
            "counter" => Model::Open("counter"),
            _ => Model::Unknown,
        },
        // A script cannot read a counter, so counting is no state.
        ("counter", Some("inc" | "add")) => Model::Volatile,
        _ => Model::Unknown,
    };
    Some(Builtin { model, library: Some(library), name: key.unwrap_or("*") })
}
