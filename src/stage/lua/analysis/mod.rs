//! Static analysis of a Lua filter: which keys it reaches, and whether it keeps state.
//!
//! A wrong `Ok` corrupts or leaks data and a wrong [`Obstacle`] only costs speed, so whatever is
//! not understood is an obstacle. The proofs rely on the bridge for three things:
//!
//! - Every table passed to a call is new, and `flb_null` is not a table.
//! - Only the named callback is called in this VM.
//! - The VM holds LuaJIT's libraries, or fewer, and no global or library member beyond those that
//!   `library` lists. `require` finds the built-in modules before any file.
//!
//! `syntax` parses, `lower` flattens the tree into the operations of `ir`, `flow` finds what each
//! of them may see, and `scratch` tells scratch variables from those that carry state.

mod flow;
mod ir;
mod library;
mod lower;
mod paths;
mod scratch;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::thread;

/// Room for the deepest script that `syntax` admits, in an unoptimised build.
const STACK_BYTES: usize = 64 << 20;

/// What could be proved about a script.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Analysis {
    /// The parts of the record that the callback can reach, or why it may reach all of it.
    /// The root is always [`Projection::Keys`].
    pub projection: Result<Projection, Obstacle>,
    /// Ok when no call can observe anything that an earlier call did, and loading the script more
    /// than once has no visible effect.
    pub stateless: Result<(), Obstacle>,
    /// Of the tables that the callback is given, it changes none but the record itself.
    pub only_reads_nested: bool,
}

/// Why a proof failed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    /// The line of the script, counted from 1.
    pub line: usize,
    /// A phrase for users, such as "the record is passed to `pairs`".
    pub reason: String,
}

/// How much of a value the script needs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Projection {
    /// The value, with everything below it, must be converted.
    Whole,
    /// If the value is a map, only these keys are converted (the map may be empty: only presence,
    /// type or truthiness is observed). Any value that is not a map is converted whole.
    Keys(BTreeMap<Vec<u8>, Projection>),
    /// The path is only assigned to.
    Unread,
}

impl Obstacle {
    fn new(line: usize, reason: impl Into<String>) -> Self {
        let reason = reason.into();
        Self { line, reason }
    }
}

/// Analyses the global function `callback` of a script.
///
/// A script that cannot be read or followed gives the same obstacle twice.
pub fn analyse(source: &[u8], callback: &str) -> Analysis {
    let run = || {
        let ast = syntax::parse(source)?;
        flow::analyse(&lower::lower(&ast)?, callback)
    };
    // The parser recurses, so it gets a stack of known size; joining also contains its panics.
    let outcome = thread::scope(|scope| {
        let builder = thread::Builder::new().stack_size(STACK_BYTES);
        builder.spawn_scoped(scope, run).ok()?.join().ok()
    });
    outcome
        .unwrap_or_else(|| Err(Obstacle::new(1, "the script could not be analysed")))
        .unwrap_or_else(|obstacle| Analysis {
            projection: Err(obstacle.clone()),
            stateless: Err(obstacle),
            only_reads_nested: false,
        })
}
