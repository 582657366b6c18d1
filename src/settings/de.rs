//! Lets serde read settings types from nodes, and places each error at the node that caused it.

use std::cell::Cell;
use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;

use serde::de::{self, Deserialize, DeserializeSeed, Deserializer, Visitor};

use super::{Content, Error, Node, Result, Span};

/// serde has no channel for places, so a type that wants its node asks for this newtype and finds
/// the node in `OFFERED`.
const LOCATED: &str = "logweir::Located";

thread_local! {
    static OFFERED: Cell<Option<Node>> = const { Cell::new(None) };
}

/// A setting with the place where it was written.
#[derive(Debug, Clone)]
pub struct Spanned<T> {
    /// The setting.
    pub value: T,
    /// Its place.
    pub span: Span,
}

impl<T> Spanned<T> {
    pub(crate) fn map<U>(self, change: impl FnOnce(T) -> U) -> Spanned<U> {
        Spanned { value: change(self.value), span: self.span }
    }
}

struct Located<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for Located<T> {
    type Value = (Node, T);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value from a configuration file")
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(
        self,
        inner: D,
    ) -> std::result::Result<Self::Value, D::Error> {
        let node = OFFERED.take().ok_or_else(|| de::Error::custom("the value has no place"))?;
        Ok((node, T::deserialize(inner)?))
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Spanned<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let (node, value) = from.deserialize_newtype_struct(LOCATED, Located(PhantomData))?;
        Ok(Self { value, span: node.span })
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
        let (node, de::IgnoredAny) =
            from.deserialize_newtype_struct(LOCATED, Located(PhantomData))?;
        Ok(node)
    }
}

impl Node {
    fn scalar<T: FromStr>(&self, expected: &str) -> Result<T> {
        self.text()
            .and_then(|text| text.parse().ok())
            .ok_or_else(|| self.span.error(format!("expected {expected}")))
    }

    fn feed<'de, S: DeserializeSeed<'de>>(&'de self, seed: S) -> Result<S::Value> {
        seed.deserialize(self).map_err(|error| error.at(&self.span))
    }
}

macro_rules! numbers {
    ($visit:ident, $expected:literal: $($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            visitor.$visit(self.scalar($expected)?)
        }
    )*};
}

impl<'de> Deserializer<'de> for &'de Node {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            Content::Null => visitor.visit_unit(),
            Content::Text(text) => visitor.visit_borrowed_str(text),
            Content::List(items) => visitor.visit_seq(Items(items.iter())),
            Content::Map(members) => visitor.visit_map(Members(members)),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.text().and_then(super::schema::switch) {
            Some(on) => visitor.visit_bool(on),
            None => Err(self.span.error("expected true or false")),
        }
    }

    numbers!(visit_u64, "a whole number, not negative": deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    numbers!(visit_i64, "a whole number": deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    numbers!(visit_f64, "a number": deserialize_f32 deserialize_f64);

    /// A key with no value is read as its type's empty form or refused. It never counts as absent:
    /// `shared_key:` left blank must not switch the handshake off.
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_some(self)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &str,
        visitor: V,
    ) -> Result<V::Value> {
        if name == LOCATED {
            OFFERED.set(Some(self.clone()));
        }
        visitor.visit_newtype_struct(self)
    }

    /// One value stands for a list of one.
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            Content::Null => visitor.visit_seq(Items([].iter())),
            Content::List(items) => visitor.visit_seq(Items(items.iter())),
            _ => visitor.visit_seq(Items(std::slice::from_ref(self).iter())),
        }
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match &self.content {
            Content::Null => visitor.visit_map(Members(&[])),
            Content::Map(members) => visitor.visit_map(Members(members)),
            _ => Err(self.span.error("expected a map of keys and values")),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.deserialize_map(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        choices: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        match &self.content {
            Content::Text(_) => visitor.visit_enum(Choice(self, None)),
            Content::Map(members) if members.len() == 1 => {
                visitor.visit_enum(Choice(&members[0].0, Some(&members[0].1)))
            }
            _ => Err(self.span.error(format!("expected one of: {}", choices.join(", ")))),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        char str string bytes byte_buf unit unit_struct tuple tuple_struct identifier
    }
}

struct Items<'de>(std::slice::Iter<'de, Node>);

impl<'de> de::SeqAccess<'de> for Items<'de> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.next().map(|item| item.feed(seed)).transpose()
    }
}

struct Members<'de>(&'de [(Node, Node)]);

impl<'de> de::MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>> {
        self.0.first().map(|(key, _)| key.feed(seed)).transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value> {
        let (_, value) = self.0.split_off_first().expect("serde asks for the key first");
        value.feed(seed)
    }
}

struct Choice<'de>(&'de Node, Option<&'de Node>);

impl<'de> Choice<'de> {
    fn value(&self) -> Result<&'de Node> {
        self.1.ok_or_else(|| self.0.span.error("this choice needs a value"))
    }
}

impl<'de> de::EnumAccess<'de> for Choice<'de> {
    type Error = Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self)> {
        Ok((self.0.feed(seed)?, self))
    }
}

impl<'de> de::VariantAccess<'de> for Choice<'de> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        match self.1 {
            None => Ok(()),
            Some(value) => Err(value.span.error("this choice takes no value")),
        }
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        self.value()?.feed(seed)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        self.value()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        self.value()?.deserialize_map(visitor)
    }
}
