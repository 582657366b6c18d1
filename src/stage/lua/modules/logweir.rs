//! The Rust half of the `logweir` module. A time crosses as seconds and nanoseconds.

use std::sync::{Arc, LazyLock};

use aws_lc_rs::digest;

use mlua::{FromLuaMulti, IntoLuaMulti, Lua, LuaString, Table};

use twox_hash::{XxHash3_64, XxHash3_128};

use super::{Current, counter};
use crate::event::{Time, TimeParser, lossy};
use crate::stage::digest::Digest;
use crate::stage::lua::excerpt::Excerpt;
use crate::stage::lua::{Script, bridge};

type Outcome<T> = Result<T, String>;

/// Seconds, and nanoseconds if the script gave a table.
type Moment = (f64, Option<f64>);

pub fn natives(lua: &Lua, script: &Arc<Script>, current: &Arc<Current>) -> mlua::Result<Table> {
    let natives = Natives { lua, table: lua.create_table()?, script, current };
    natives.add("now", |_, _, ()| Ok(parts(Time::now())))?;
    natives.add("received", |_, current, ()| current.received().map(parts))?;
    natives.add("parse_time", |_, _, text: LuaString| parse_time(&text.as_bytes()))?;
    natives.add("format_time", |_, current, (digits, moment): (usize, Moment)| {
        let timestamp = time(moment, current)?.timestamp().ok_or(OUT_OF_RANGE)?;
        Ok(format!("{timestamp:.digits$}"))
    })?;
    natives.add("nanoseconds", |_, current, moment: Moment| {
        Ok(time(moment, current)?.timestamp().ok_or(OUT_OF_RANGE)?.as_nanosecond().to_string())
    })?;
    natives.add("hash", |_, _, (text, algorithm): (LuaString, LuaString)| {
        hash(&text.as_bytes(), &algorithm.as_bytes())
    })?;
    natives.add("hmac", |_, _, (key, text): (LuaString, LuaString)| {
        Ok(sha256(&Digest::keyed(&key.as_bytes()), &text.as_bytes()))
    })?;
    natives
        .add("set_tag", |_, current, tag: LuaString| current.set_tag(&lossy(&tag.as_bytes())))?;
    natives.add("log", log)?;
    natives.table.set("counter", counter::declarer(lua, &script.metrics, current)?)?;
    Ok(natives.table)
}

struct Natives<'n> {
    lua: &'n Lua,
    table: Table,
    script: &'n Arc<Script>,
    current: &'n Arc<Current>,
}

impl Natives<'_> {
    fn add<A: FromLuaMulti + 'static, R: 'static>(
        &self,
        name: &str,
        function: fn(&Script, &Current, A) -> Outcome<R>,
    ) -> mlua::Result<()>
    where
        Outcome<R>: IntoLuaMulti,
    {
        let (script, current) = (self.script.clone(), self.current.clone());
        let function = move |_: &Lua, arguments| Ok(function(&script, &current, arguments));
        self.table.set(name, self.lua.create_function(function)?)
    }
}

const OUT_OF_RANGE: &str = "the time is out of range";

fn parts(time: Time) -> [f64; 2] {
    [time.seconds() as f64, time.nanos().into()]
}

fn time((seconds, nanos): Moment, current: &Current) -> Outcome<Time> {
    let time = match nanos {
        Some(nanos) => bridge::time_of_parts(seconds, nanos),
        None => bridge::time_of_float(seconds, current.time()),
    };
    Ok(time.ok_or(OUT_OF_RANGE)?)
}

fn parse_time(text: &[u8]) -> Outcome<[f64; 2]> {
    static PARSER: LazyLock<TimeParser> = LazyLock::new(TimeParser::with_offset);
    Ok(PARSER.parse(text, Time::EPOCH).map(parts).ok_or("not an RFC 3339 time")?)
}

fn sha256(digest: &Digest, text: &[u8]) -> String {
    lossy(&digest.hex(text)).into_owned()
}

fn hash(text: &[u8], algorithm: &[u8]) -> Outcome<String> {
    Ok(match algorithm {
        b"sha1" => hex::encode(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, text)),
        b"sha256" => sha256(&Digest::new(None), text),
        b"sha512" => hex::encode(digest::digest(&digest::SHA512, text)),
        b"xxh3" => format!("{:016x}", XxHash3_64::oneshot(text)),
        b"xxh128" => format!("{:032x}", XxHash3_128::oneshot(text)),
        _ => return Err("the hash is one of sha1, sha256, sha512, xxh3 and xxh128".to_owned()),
    })
}

fn log(
    _: &Script,
    current: &Current,
    (level, file, line, text): (LuaString, LuaString, i64, LuaString),
) -> Outcome<()> {
    macro_rules! write_at {
        ($level:ident) => {
            tracing::$level!(
                at = format!("{}:{line}", file.display()),
                tag = current.tag().as_deref(),
                text = %Excerpt::default().with(&text.as_bytes()),
                "a script says"
            )
        };
    }
    match &*level.as_bytes() {
        b"debug" => write_at!(debug),
        b"info" => write_at!(info),
        b"warn" => write_at!(warn),
        b"error" => write_at!(error),
        _ => return Err("the level is one of debug, info, warn and error".to_owned()),
    }
    Ok(())
}
