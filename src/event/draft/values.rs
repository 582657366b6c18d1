//! The setters of the public API, none of which can write faulty MessagePack.

use super::{Draft, EditError};
use crate::event::FieldPath;
use crate::event::msgpack::{Value, write};

/// A field that exists keeps its place. A new one comes last, in maps that are made as needed.
impl Draft<'_> {
    /// Sets a field to text.
    pub fn set_text(&mut self, field: &FieldPath, text: &str) -> Result<(), EditError> {
        self.set_written(field, |out| write::str(out, text))
    }

    /// Sets a field to a whole number.
    pub fn set_integer(&mut self, field: &FieldPath, number: i64) -> Result<(), EditError> {
        self.set_written(field, |out| write::int(out, number))
    }

    /// Sets a field to a float.
    pub fn set_float(&mut self, field: &FieldPath, number: f64) -> Result<(), EditError> {
        self.set_written(field, |out| write::float(out, number))
    }

    /// Sets a field to true or false.
    pub fn set_bool(&mut self, field: &FieldPath, value: bool) -> Result<(), EditError> {
        self.set_written(field, |out| write::bool(out, value))
    }

    /// Sets a field to a copy of a value from any record.
    pub fn set_value(&mut self, field: &FieldPath, value: Value<'_>) -> Result<(), EditError> {
        self.set_written(field, |out| out.extend_from_slice(value.encoded()))
    }

    fn set_written(
        &mut self,
        field: &FieldPath,
        write: impl FnOnce(&mut Vec<u8>),
    ) -> Result<(), EditError> {
        let value = self.store(write);
        self.set(field, value)
    }
}
