//! A script as unordered operations on nodes, with names resolved.
//!
//! A node is a variable or an intermediate value. Order survives only in [`Point`]s, which say
//! what has certainly happened before an operation.

use std::collections::{BTreeMap, HashMap};

pub(super) type Node = usize;
pub(super) type FunctionId = usize;
pub(super) type PointId = usize;

/// Nil, a boolean or a number: nothing that can be indexed or called. Never written.
pub(super) const INERT: Node = 0;
/// Any string. Never written.
pub(super) const STRING: Node = 1;
/// The top level of the script.
pub(super) const MAIN: FunctionId = 0;
/// [`Point::Entry`], shared by all functions.
pub(super) const ENTRY: PointId = 0;
/// [`Point::Unreachable`].
pub(super) const UNREACHABLE: PointId = 1;
/// The length of a result list: the callback's four results, then the rest.
pub(super) const RESULTS: usize = 5;

/// A Lua value list. It is never empty, and its last item stands for all further positions.
#[derive(Clone)]
pub(super) struct List<T>(pub Vec<T>);

impl<T> List<T> {
    pub fn at(&self, position: usize) -> &T {
        &self.0[position.min(self.0.len() - 1)]
    }

    /// The list without its first `count` positions.
    pub fn after(&self, count: usize) -> &[T] {
        &self.0[count.min(self.0.len() - 1)..]
    }
}

#[derive(Default)]
pub(super) struct Program<'a> {
    pub functions: Vec<Function>,
    pub ops: Vec<Op<'a>>,
    /// Each point refers to earlier points only.
    pub points: Vec<Point>,
    pub globals: BTreeMap<&'a str, Node>,
    /// Globals, and locals that an inner function uses.
    pub shared: HashMap<Node, Variable<'a>>,
    /// The nodes of string literals that name a built-in module.
    pub modules: HashMap<Node, &'static str>,
}

pub(super) struct Function {
    /// The last node is `...`, whether declared or not.
    pub parameters: List<Node>,
    pub variadic: bool,
    pub results: List<Node>,
    pub ops: Vec<usize>,
    pub exit: PointId,
}

#[derive(Clone, Copy)]
pub(super) struct Variable<'a> {
    pub name: &'a str,
    /// The declaring function; [`MAIN`] for a global.
    pub owner: FunctionId,
    /// Whether a VM has just one instance: a global, or a local of the outermost block.
    pub single: bool,
}

pub(super) struct Op<'a> {
    pub action: Action<'a>,
    pub function: FunctionId,
    pub point: PointId,
    pub line: usize,
}

pub(super) enum Action<'a> {
    Copy {
        from: Node,
        to: Node,
    },
    NewTable {
        to: Node,
    },
    NewFunction {
        function: FunctionId,
        to: Node,
    },
    Load {
        table: Node,
        key: Key<'a>,
        to: Node,
    },
    Store {
        table: Node,
        key: Key<'a>,
        value: Node,
    },
    Call {
        callee: Node,
        arguments: List<Node>,
        results: List<Node>,
    },
    /// A use that may look at all of a value. `how` completes "the record is ...".
    Escape {
        value: Node,
        how: &'static str,
    },
    /// Marks a read of a global, or of an outer function's local.
    Read(Node),
    /// Marks a write to a global, or to an outer function's local.
    Write(Node),
}

#[derive(Clone, Copy)]
pub(super) enum Key<'a> {
    Name(&'a str),
    /// Anything but a constant string.
    Computed(Node),
}

/// A place in a function, described by what comes before it.
#[derive(Clone, Copy)]
pub(super) enum Point {
    Entry,
    Unreachable,
    AfterWrite { before: PointId, variable: Node },
    AfterCall { before: PointId, callee: Node },
    Join(PointId, PointId),
}
