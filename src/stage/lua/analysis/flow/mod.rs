//! Finds every value that each node may hold, and judges the script by them.
//!
//! Invariants, once the queue is empty:
//!
//! - Every string, table or function that a node or field can hold at run time is covered by one
//!   of its [`Value`]s. Sets only grow, and an operation runs again when a set it read has grown.
//! - A partial table is only ever covered by its own [`Value::Path`]. Any use that could tell it
//!   from the full one, or put it elsewhere, goes through `escape`, which makes the path whole.
//! - Functions are followed separately for each [`Phase`] that calls them, and not at all if none
//!   does. Whatever was made while loading outlives a call. Whatever a call makes can outlive it
//!   only through such a table or a shared variable, and both are obstacles to `stateless`.

mod calls;
mod tables;

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use super::ir::{Action, FunctionId, INERT, List, MAIN, Node, Program, STRING};
use super::library::{self, Builtin, Model};
use super::paths::{PathId, Paths, ROOT};
use super::scratch::{self, CallGraph};
use super::{Analysis, Obstacle};

/// The work allowed, in values moved. It keeps the time linear in the size of the script.
const BASE_FUEL: usize = 1_000_000;
const FUEL_PER_OP: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Phase {
    Load,
    Call,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Value<'a> {
    /// A string, or any other scalar.
    Scalar,
    /// What the record held at a path when it was passed in.
    Path(PathId),
    /// Anything passed in that was converted whole.
    Input,
    /// A table made by an operation.
    Table(usize, Phase),
    Function(FunctionId),
    /// A result of `gmatch`, which changes when called.
    Matcher(Phase),
    Builtin(Builtin<'a>),
}

type Values<'a> = BTreeSet<Value<'a>>;

/// Tables that share their fields. All tables passed in count as one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Object<'a> {
    Input,
    Table(usize, Phase),
    Library(&'a str),
}

/// Something that holds values.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot<'a> {
    Node(Node, Phase),
    /// What was stored under this name or, for `None`, under computed keys.
    Field(Object<'a>, Option<&'a str>),
    AllFields(Object<'a>),
    Keys(Object<'a>),
    /// What `pcall` may catch.
    Thrown(Phase),
}

/// An operation in a phase.
type Task = (usize, Phase);

#[derive(Default)]
struct Contents<'a> {
    values: Values<'a>,
    readers: BTreeSet<Task>,
}

struct Flow<'a> {
    program: &'a Program<'a>,
    slots: HashMap<Slot<'a>, Contents<'a>>,
    running: HashSet<(FunctionId, Phase)>,
    queue: VecDeque<Task>,
    queued: HashSet<Task>,
    /// The operation being applied, and its phase.
    op: usize,
    phase: Phase,
    fuel: usize,
    paths: Paths<'a>,
    /// Which operation may enter which function during a call.
    calls: BTreeSet<(usize, FunctionId)>,
    /// The first reason to trust nothing that was found.
    defeat: Option<Obstacle>,
    whole_record: Option<Obstacle>,
    state: Option<Obstacle>,
    changes_nested: bool,
}

pub(super) fn analyse<'a>(program: &'a Program<'a>, callback: &str) -> Result<Analysis, Obstacle> {
    let (variable, definition) = definition(program, callback)?;
    let mut flow = Flow {
        program,
        slots: HashMap::new(),
        running: HashSet::new(),
        queue: VecDeque::new(),
        queued: HashSet::new(),
        op: definition,
        phase: Phase::Load,
        fuel: BASE_FUEL + FUEL_PER_OP * program.ops.len(),
        paths: Paths::new(),
        calls: BTreeSet::new(),
        defeat: None,
        whole_record: None,
        state: None,
        changes_nested: false,
    };
    flow.predefine()?;
    flow.start(MAIN);
    flow.settle()?;

    (flow.op, flow.phase) = (definition, Phase::Call);
    let function = match Vec::from_iter(flow.get(variable))[..] {
        [Value::Function(function)] if !program.functions[function].variadic => function,
        _ => {
            let reason = format!("`{callback}` is not one function with fixed parameters");
            return Err(flow.obstacle(reason));
        }
    };
    flow.run_callback(function)?;
    flow.check_variables(function);

    if let Some(obstacle) = flow.defeat {
        return Err(obstacle);
    }
    let projection = flow.paths.projection(ROOT);
    Ok(Analysis {
        projection: flow.whole_record.map_or(Ok(projection), Err),
        stateless: flow.state.map_or(Ok(()), Err),
        only_reads_nested: !flow.changes_nested,
    })
}

/// Finds the callback's variable and the only operation that assigns it.
fn definition(program: &Program, callback: &str) -> Result<(Node, usize), Obstacle> {
    let variable = program.globals.get(callback).copied();
    let ops = program.ops.iter().enumerate();
    let mut writes =
        ops.filter(|(_, op)| matches!(op.action, Action::Write(node) if Some(node) == variable));
    let (line, problem) = match (variable, writes.next(), writes.next()) {
        (_, _, Some((_, again))) => (again.line, "is assigned more than once"),
        (Some(variable), Some((index, op)), _) if op.function == MAIN => {
            return Ok((variable, index));
        }
        _ => (1, "is not a global defined at the top level"),
    };
    Err(Obstacle::new(line, format!("`{callback}` {problem}")))
}

impl<'a> Flow<'a> {
    /// Gives globals the values they have before the script runs.
    fn predefine(&mut self) -> Result<(), Obstacle> {
        let program = self.program;
        let mut assigned = HashSet::new();
        for op in &program.ops {
            if let Action::Write(variable) = op.action {
                // `print` calls it by name.
                if program.globals.get("tostring") == Some(&variable) {
                    return Err(Obstacle::new(op.line, "`tostring` is redefined"));
                }
                assigned.insert(variable);
            }
        }
        for (&name, &node) in &program.globals {
            let undefined = (!assigned.contains(&node)).then_some(Model::Unknown);
            if let Some(model) = library::global(name).or(undefined) {
                let builtin = Builtin { model, library: None, name };
                self.put(node, &[Value::Builtin(builtin)].into());
            }
        }
        Ok(())
    }

    /// Calls the callback as the bridge does.
    fn run_callback(&mut self, callback: FunctionId) -> Result<(), Obstacle> {
        let function = &self.program.functions[callback];
        let declared = function.parameters.0.len() - 1;
        let (passed_at, returned_at) = if declared >= 5 { (4, 3) } else { (2, 2) };
        let mut arguments = vec![Values::from([Value::Input]); passed_at];
        arguments.extend([[Value::Path(ROOT)].into(), Values::new()]);
        self.enter(callback, &List(arguments));
        self.settle()?;

        for &op in &function.ops {
            if let Action::Copy { from, to } = self.program.ops[op].action
                && let Some(position) = function.results.0.iter().position(|&node| node == to)
            {
                (self.op, self.phase) = (op, Phase::Call);
                let mut values = self.get(from);
                if position == returned_at {
                    values.remove(&Value::Path(ROOT));
                }
                self.escape(&values, "returned in another position");
            }
        }
        Ok(())
    }

    /// Finds the variables that outlive a call, and keeps partial tables out of them.
    fn check_variables(&mut self, callback: FunctionId) {
        let program = self.program;
        self.phase = Phase::Call;
        let graph = CallGraph {
            callback,
            calls: &self.calls,
            runs_at_load: &|function| self.running.contains(&(function, Phase::Load)),
            runs_in_call: &|function| self.running.contains(&(function, Phase::Call)),
            callees: &|node| self.script_functions(node),
        };
        for (variable, op) in scratch::carriers(program, &graph) {
            self.op = op;
            let name = program.shared[&variable].name;
            self.keeps_state(format!("`{name}` keeps its value between calls"));
            let values = self.get(variable);
            self.escape(&values, &format!("kept in `{name}` between calls"));
        }
        if self.state.is_none() {
            return;
        }
        // A closure may now survive its call, and its captured locals with it.
        for (index, op) in program.ops.iter().enumerate() {
            if let Action::Read(variable) = op.action
                && !program.shared[&variable].single
                && self.running.contains(&(op.function, Phase::Call))
            {
                self.op = index;
                let values = self.get(variable);
                self.escape(&values, "captured by a function that may outlive the call");
            }
        }
    }

    /// The functions that a node holds during a call, unless it may hold something else.
    fn script_functions(&self, node: Node) -> Option<Vec<FunctionId>> {
        let values = self.slots.get(&self.slot(node))?.values.iter();
        let functions = values.map(|value| match value {
            Value::Function(function) => Some(*function),
            _ => None,
        });
        functions.collect()
    }

    fn start(&mut self, function: FunctionId) {
        if self.running.insert((function, self.phase)) {
            let ops = &self.program.functions[function].ops;
            let tasks = ops.iter().map(|&op| (op, self.phase));
            self.queue.extend(tasks.filter(|&task| self.queued.insert(task)));
        }
    }

    fn settle(&mut self) -> Result<(), Obstacle> {
        while self.defeat.is_none()
            && let Some(task) = self.queue.pop_front()
        {
            self.queued.remove(&task);
            (self.op, self.phase) = task;
            self.apply();
        }
        self.defeat.clone().map_or(Ok(()), Err)
    }

    fn apply(&mut self) {
        match self.program.ops[self.op].action {
            Action::Copy { from, to } => {
                let values = self.get(from);
                self.put(to, &values);
            }
            Action::NewTable { to } => self.put(to, &[Value::Table(self.op, self.phase)].into()),
            Action::NewFunction { function, to } => {
                self.put(to, &[Value::Function(function)].into());
            }
            Action::Load { table, key, to } => {
                let tables = self.get(table);
                let values = self.load(&tables, key);
                self.put(to, &values);
            }
            Action::Store { table, key, value } => {
                let (tables, values) = (self.get(table), self.get(value));
                self.store(&tables, key, &values);
            }
            Action::Call { callee, ref arguments, ref results } => {
                let callees = self.get(callee);
                let arguments = List(arguments.0.iter().map(|&node| self.get(node)).collect());
                let returned = self.call(&callees, &arguments, 0);
                self.put_all(results, &returned);
            }
            Action::Escape { value, how } => {
                let values = self.get(value);
                self.escape(&values, how);
            }
            Action::Read(_) | Action::Write(_) => {}
        }
    }

    fn slot(&self, node: Node) -> Slot<'a> {
        let shared = self.program.shared.contains_key(&node);
        Slot::Node(node, if shared { Phase::Load } else { self.phase })
    }

    fn get(&mut self, node: Node) -> Values<'a> {
        match node {
            INERT => Values::new(),
            STRING => [Value::Scalar].into(),
            _ => self.read(self.slot(node)),
        }
    }

    fn put(&mut self, node: Node, values: &Values<'a>) {
        self.add(self.slot(node), values);
    }

    fn put_all(&mut self, nodes: &List<Node>, values: &List<Values<'a>>) {
        for position in 0..nodes.0.len().max(values.0.len()) {
            self.put(*nodes.at(position), values.at(position));
        }
    }

    fn read(&mut self, slot: Slot<'a>) -> Values<'a> {
        if self.defeat.is_some() {
            return Values::new();
        }
        let contents = self.slots.entry(slot).or_default();
        contents.readers.insert((self.op, self.phase));
        let values = contents.values.clone();
        self.spend(1 + values.len());
        values
    }

    fn add(&mut self, slot: Slot<'a>, values: &Values<'a>) {
        if !self.spend(1 + values.len()) || values.is_empty() {
            return;
        }
        let contents = self.slots.entry(slot).or_default();
        let before = contents.values.len();
        contents.values.extend(values);
        if contents.values.len() > before {
            // Each reader signs up again when it runs.
            let readers = std::mem::take(&mut contents.readers).into_iter();
            self.queue.extend(readers.filter(|&task| self.queued.insert(task)));
        }
    }

    /// Accounts for work, and says whether more is worth doing.
    fn spend(&mut self, amount: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(amount);
        if self.fuel == 0 {
            self.give_up("the script is too complex to follow");
        }
        self.defeat.is_none()
    }

    /// Notes a use that may see all of each value. `how` completes "the record is ...".
    fn escape(&mut self, values: &Values<'a>, how: &str) {
        for value in values {
            match *value {
                Value::Path(ROOT) => {
                    let obstacle = self.obstacle(format!("the record is {how}"));
                    self.whole_record.get_or_insert(obstacle);
                }
                Value::Path(path) => self.paths.make_whole(path),
                Value::Builtin(builtin) if builtin.model == Model::Unknown => {
                    self.cannot_follow(builtin);
                }
                _ => {}
            }
        }
    }

    fn obstacle(&self, reason: impl Into<String>) -> Obstacle {
        Obstacle::new(self.program.ops[self.op].line, reason)
    }

    fn give_up(&mut self, reason: impl Into<String>) {
        self.defeat = self.defeat.take().or_else(|| Some(self.obstacle(reason)));
    }

    fn cannot_follow(&mut self, builtin: Builtin) {
        self.give_up(format!("the script uses `{}`", builtin.full_name()));
    }

    fn keeps_state(&mut self, reason: impl Into<String>) {
        self.state = self.state.take().or_else(|| Some(self.obstacle(reason)));
    }
}
