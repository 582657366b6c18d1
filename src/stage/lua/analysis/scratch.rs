//! Finds the variables through which one call can see what an earlier call wrote.
//!
//! A variable that outlives calls and is written in them is harmless if each read in a call
//! follows a write in the same call. What is certainly written at each point starts as nothing
//! and grows, so every round is sound and stopping early only costs precision.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::ir::{Action, FunctionId, Node, Op, Point, Program};

/// Each round follows certain writes through one more level of calls.
const ROUNDS: usize = 8;

/// A set of variables. Those that get no bit are never known to be written.
type Written = u128;

/// What `flow` has learnt about calls.
pub(super) struct CallGraph<'g> {
    pub callback: FunctionId,
    /// Which operation may enter which function during a call.
    pub calls: &'g BTreeSet<(usize, FunctionId)>,
    pub runs_at_load: &'g dyn Fn(FunctionId) -> bool,
    pub runs_in_call: &'g dyn Fn(FunctionId) -> bool,
    /// The functions that a node holds, unless it may hold something else.
    pub callees: &'g dyn Fn(Node) -> Option<Vec<FunctionId>>,
}

/// The variables that carry state, each with an operation that may read an earlier call's value.
pub(super) fn carriers(program: &Program, graph: &CallGraph) -> BTreeMap<Node, usize> {
    let in_call = |(_, op): &(usize, &Op)| (graph.runs_in_call)(op.function);
    let ops = program.ops.iter().enumerate().filter(in_call);

    let mut bits: HashMap<Node, Written> = HashMap::new();
    let mut next_bit: Written = 1;
    for (_, op) in ops.clone() {
        if let Action::Write(node) = op.action
            && (graph.runs_at_load)(program.shared[&node].owner)
            && !bits.contains_key(&node)
        {
            // With several instances, a write to one says nothing about the others.
            let single = program.shared[&node].single;
            bits.insert(node, if single { next_bit } else { 0 });
            next_bit <<= u32::from(single);
        }
    }

    let mut at_entry = vec![0; program.functions.len()];
    let mut since_entry = vec![0; program.points.len()];
    for _ in 0..ROUNDS {
        advance(program, graph, &bits, &mut since_entry);
        let mut next = vec![Written::MAX; at_entry.len()];
        next[graph.callback] = 0;
        for &(op, callee) in graph.calls {
            let op = &program.ops[op];
            next[callee] &= at_entry[op.function] | since_entry[op.point];
        }
        at_entry = next;
    }

    let mut carriers = BTreeMap::new();
    for (index, op) in ops {
        if let Action::Read(node) = op.action
            && let Some(bit) = bits.get(&node)
            && (at_entry[op.function] | since_entry[op.point]) & bit == 0
        {
            carriers.entry(node).or_insert(index);
        }
    }
    carriers
}

/// Recomputes what is certainly written between its function's entry and each point.
fn advance(
    program: &Program,
    graph: &CallGraph,
    bits: &HashMap<Node, Written>,
    written: &mut [Written],
) {
    for (index, point) in program.points.iter().enumerate() {
        written[index] = match *point {
            Point::Entry => 0,
            Point::Unreachable => Written::MAX,
            Point::Join(left, right) => written[left] & written[right],
            Point::AfterWrite { before, variable } => {
                written[before] | bits.get(&variable).copied().unwrap_or(0)
            }
            Point::AfterCall { before, callee } => {
                let callees = (graph.callees)(callee).into_iter().flatten();
                let exits = callees.map(|function| written[program.functions[function].exit]);
                written[before] | exits.reduce(|left, right| left & right).unwrap_or(0)
            }
        };
    }
}
