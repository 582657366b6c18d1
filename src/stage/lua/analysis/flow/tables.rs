//! Reads and writes of table fields.

use super::super::ir::Key;
use super::super::library::{self, Model};
use super::super::paths::ROOT;
use super::{Flow, Object, Phase, Slot, Value, Values};

const COMPUTED: &str = "indexed by a key that is not a plain constant string";

impl<'a> Value<'a> {
    /// Where the fields that the script gives this value are kept.
    fn object(self) -> Option<Object<'a>> {
        match self {
            Value::Path(_) | Value::Input => Some(Object::Input),
            Value::Table(op, phase) => Some(Object::Table(op, phase)),
            Value::Builtin(builtin)
                if matches!(builtin.model, Model::Library | Model::Settings) =>
            {
                Some(Object::Library(builtin.name))
            }
            _ => None,
        }
    }
}

impl<'a> Flow<'a> {
    /// What indexing any of `tables` may give.
    pub(super) fn load(&mut self, tables: &Values<'a>, key: Key<'a>) -> Values<'a> {
        let name = match key {
            Key::Name(name) => Some(name),
            Key::Computed(_) => {
                self.escape(tables, COMPUTED);
                None
            }
        };
        let mut found = Values::new();
        for &table in tables {
            match table {
                Value::Path(path) => {
                    let child = name.and_then(|name| self.paths.read_child(path, name));
                    found.insert(child.map_or(Value::Input, Value::Path));
                }
                Value::Input => found.extend([Value::Input]),
                Value::Builtin(builtin) => match builtin.model {
                    Model::Library => {
                        found.extend(library::member(builtin.name, name).map(Value::Builtin));
                    }
                    Model::Settings => found.extend([Value::Scalar]),
                    Model::Effect => found.extend([table]),
                    Model::Unknown => self.cannot_follow(builtin),
                    _ => {}
                },
                _ => {}
            }
            if let Some(object) = table.object() {
                found.extend(self.fields(object, name));
            }
        }
        // Indexing a string looks in `string`.
        let may_be_string = |value: &Value| match value {
            Value::Path(path) => *path != ROOT,
            _ => matches!(value, Value::Scalar | Value::Input),
        };
        if tables.iter().any(may_be_string) {
            found.extend(library::member("string", name).map(Value::Builtin));
            found.extend(self.fields(Object::Library("string"), name));
        }
        found
    }

    fn fields(&mut self, object: Object<'a>, name: Option<&'a str>) -> Values<'a> {
        if name.is_none() {
            return self.read(Slot::AllFields(object));
        }
        let mut values = self.read(Slot::Field(object, name));
        values.extend(self.read(Slot::Field(object, None)));
        values
    }

    /// The keys that iterating any of `tables` may give.
    pub(super) fn keys(&mut self, tables: &Values<'a>) -> Values<'a> {
        let mut keys = Values::from([Value::Scalar]);
        for object in tables.iter().filter_map(|table| table.object()) {
            // A map passed in may have maps as keys.
            keys.extend((object == Object::Input).then_some(Value::Input));
            keys.extend(self.read(Slot::Keys(object)));
        }
        keys
    }

    pub(super) fn store(&mut self, tables: &Values<'a>, key: Key<'a>, values: &Values<'a>) {
        let (name, keys) = match key {
            Key::Name(name) => (Some(name), Values::new()),
            Key::Computed(node) => {
                self.escape(tables, COMPUTED);
                (None, self.get(node))
            }
        };
        for &table in tables {
            if !self.spend(values.len()) {
                return;
            }
            let mut values = values.clone();
            match (table, name) {
                (Value::Path(path), Some(name)) => {
                    let child = self.paths.child(path, name);
                    // `record.a = record.a or {}` puts a table back where it was. Deeper down,
                    // the parent may have been replaced, and would then be encoded whole.
                    if let (ROOT, Some(child)) = (path, child) {
                        values.remove(&Value::Path(child));
                    }
                }
                // Files share a metatable that can be reached by indexing.
                (Value::Builtin(builtin), _)
                    if matches!(builtin.model, Model::Unknown | Model::Effect) =>
                {
                    self.cannot_follow(builtin);
                }
                _ => {}
            }
            self.escape(&values, "stored in a table");
            let Some(object) = table.object() else {
                continue;
            };
            self.changes_nested |= object == Object::Input && table != Value::Path(ROOT);
            let lasting = matches!(object, Object::Library(_) | Object::Table(_, Phase::Load));
            if lasting && self.phase == Phase::Call {
                self.keeps_state("a table that outlives the call is changed");
            }
            let values = as_whole(&values);
            self.add(Slot::Field(object, name), &values);
            self.add(Slot::AllFields(object), &values);
            self.add(Slot::Keys(object), &as_whole(&keys));
        }
    }
}

/// Forgets which paths escaped values came from, since nothing more can be asked of those paths.
pub(super) fn as_whole<'a>(values: &Values<'a>) -> Values<'a> {
    let forget = |&value: &Value<'a>| match value {
        Value::Path(_) => Value::Input,
        other => other,
    };
    values.iter().map(forget).collect()
}
