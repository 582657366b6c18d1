//! Calls, of the script's functions and of builtins.

use super::super::ir::{Action, FunctionId, INERT, Key, List, RESULTS};
use super::super::library::{Builtin, Model};
use super::tables::as_whole;
use super::{Flow, Phase, Slot, Value, Values};

/// How many builtins may call one another, as in `pcall(pcall, ...)`.
const MAX_DEPTH: usize = 4;

const ANY_KEY: Key = Key::Computed(INERT);

type ValueList<'a> = List<Values<'a>>;

impl<'a> Flow<'a> {
    /// What calling any of `callees` may return. `depth` counts the builtins in between.
    pub(super) fn call(
        &mut self,
        callees: &Values<'a>,
        arguments: &ValueList<'a>,
        depth: usize,
    ) -> ValueList<'a> {
        let mut results = List(vec![Values::new(); RESULTS]);
        let size: usize = arguments.0.iter().map(|values| 1 + values.len()).sum();
        for &callee in callees {
            if !matches!(callee, Value::Function(_) | Value::Builtin(_) | Value::Matcher(_)) {
                // Without metatables, nothing else can be called.
                continue;
            }
            if !self.spend(size) {
                break;
            }
            let returned = match callee {
                Value::Function(function) => {
                    if self.phase == Phase::Call {
                        self.calls.insert((self.op, function));
                    }
                    self.enter(function, arguments);
                    let nodes = &self.program.functions[function].results.0;
                    List(nodes.iter().map(|&node| self.get(node)).collect())
                }
                Value::Builtin(builtin) => self.call_builtin(builtin, arguments, depth),
                _ => {
                    if callee == Value::Matcher(Phase::Load) && self.phase == Phase::Call {
                        self.keeps_state("an iterator that outlives the call is advanced");
                    }
                    scalars()
                }
            };
            for position in 0..returned.0.len().max(RESULTS) {
                results.0[position.min(RESULTS - 1)].extend(returned.at(position));
            }
        }
        results
    }

    pub(super) fn enter(&mut self, function: FunctionId, arguments: &ValueList<'a>) {
        self.start(function);
        self.put_all(&self.program.functions[function].parameters, arguments);
    }

    fn call_builtin(
        &mut self,
        builtin: Builtin<'a>,
        arguments: &ValueList<'a>,
        depth: usize,
    ) -> ValueList<'a> {
        let name = builtin.full_name();
        if builtin.model == Model::Unknown || depth >= MAX_DEPTH {
            self.cannot_follow(builtin);
            return scalars();
        }
        if !matches!(builtin.model, Model::Type | Model::Pcall) {
            let how = format!("passed to `{name}`");
            for values in &arguments.0 {
                self.escape(values, &how);
            }
        }
        if matches!(builtin.model, Model::Volatile | Model::Date) && self.phase == Phase::Load {
            self.keeps_state(format!("`{name}` is called while the script loads"));
        }
        let first = arguments.at(0);
        let scalar = Values::from([Value::Scalar]);
        let new_table = Value::Table(self.op, self.phase);
        match builtin.model {
            Model::Library | Model::Settings | Model::Unknown => scalars(),
            Model::Pure | Model::Volatile | Model::Type => scalars(),
            Model::Effect => {
                self.keeps_state(format!("the script uses `{name}`"));
                List(vec![[Value::Scalar, Value::Builtin(builtin)].into()])
            }
            Model::Date | Model::Decode => {
                let anything = Values::from([Value::Scalar, new_table]);
                let members = if builtin.model == Model::Date { &scalar } else { &anything };
                self.store(&[new_table].into(), ANY_KEY, members);
                List(vec![anything])
            }
            Model::Configure => {
                if self.phase == Phase::Call {
                    self.keeps_state(format!("`{name}` is called for a record"));
                }
                scalars()
            }
            Model::Open(library) => opened(library),
            Model::Require => self.required(depth).map(opened).unwrap_or_else(|| {
                self.give_up("the script requires a module that is not built in");
                scalars()
            }),
            Model::Gsub | Model::Gmatch | Model::StringFunction => {
                if builtin.model != Model::Gmatch {
                    // A replacement can only be a string or a number, so it need not be followed.
                    self.call(arguments.at(2), &scalars(), depth + 1);
                }
                let mut results = scalar;
                if builtin.model != Model::Gsub {
                    results.insert(Value::Matcher(self.phase));
                }
                List(vec![results])
            }
            Model::Pairs => {
                let next = Value::Builtin(Builtin { model: Model::Next, ..builtin });
                List(vec![[next].into(), as_whole(first), Values::new()])
            }
            Model::Next => List(vec![self.keys(first), self.load(first, ANY_KEY), Values::new()]),
            Model::Relay => {
                let values = as_whole(&union(&arguments.0));
                self.add(Slot::Thrown(self.phase), &values);
                List(vec![values])
            }
            Model::Pcall => {
                let rest = List(arguments.after(1).to_vec());
                let mut results = self.call(first, &rest, depth + 1);
                results.0[0].insert(Value::Scalar);
                results.0[0].extend(self.read(Slot::Thrown(self.phase)));
                results.0.insert(0, Values::new());
                results
            }
            Model::Insert => {
                self.store(first, ANY_KEY, &union(arguments.after(1)));
                scalars()
            }
            Model::Remove => {
                self.store(first, ANY_KEY, &Values::new());
                List(vec![self.load(first, ANY_KEY)])
            }
            Model::Sort => {
                self.store(first, ANY_KEY, &Values::new());
                let items = List(vec![self.load(first, ANY_KEY)]);
                self.call(arguments.at(1), &items, depth + 1);
                scalars()
            }
            Model::Pack => {
                self.store(&[new_table].into(), ANY_KEY, &union(&arguments.0));
                List(vec![[new_table].into()])
            }
            Model::Unpack => List(vec![self.load(first, ANY_KEY)]),
        }
    }

    /// The module in `require("name")` or `pcall(require, "name")`. Each `pcall` moves the name one
    /// place on. Any other builtin that calls `require` takes more arguments than that leaves.
    fn required(&self, depth: usize) -> Option<&'static str> {
        let Action::Call { arguments, .. } = &self.program.ops[self.op].action else { return None };
        let &[name, INERT] = arguments.0.get(depth..)? else { return None };
        self.program.modules.get(&name).copied()
    }
}

fn opened<'a>(name: &'static str) -> ValueList<'a> {
    let library = Builtin { model: Model::Library, library: None, name };
    List(vec![[Value::Builtin(library)].into(), Values::new()])
}

fn scalars<'a>() -> ValueList<'a> {
    List(vec![[Value::Scalar].into()])
}

fn union<'a>(sets: &[Values<'a>]) -> Values<'a> {
    sets.iter().flatten().copied().collect()
}
