//! The smallest expressions: names, constants, brackets.

use super::calls::{call, function, group};
use super::literals::regex;
use super::{Parsed, Parser, node, unsupported};
use crate::expression::methods::Method;
use crate::expression::tree::{Expr, Op, TagForm};

#[rustfmt::skip]
const CLASSES: [&str; 14] = [
    "Array", "Date", "DateTime", "FalseClass", "Float", "Hash", "Integer", "NilClass", "Numeric",
    "Object", "String", "Symbol", "Time", "TrueClass",
];

/// `require` changes nothing for these: what is supported of them is always there.
const LIBRARIES: [&str; 12] = [
    "base64",
    "cgi",
    "date",
    "digest",
    "json",
    "openssl",
    "securerandom",
    "socket",
    "time",
    "uri",
    "yajl",
    "zlib",
];

impl<'s> Parser<'s> {
    pub(super) fn primary(&mut self) -> Parsed {
        if let Some(literal) = self.number().or_else(|| self.quoted_literal()) {
            return literal;
        }
        if self.take("(") {
            let inner = self.statements()?;
            return self.expect(")").map(|()| inner);
        }
        if self.take("[") {
            let mut items = self.list("]")?;
            if let [Expr { op: Op::Splat, args, .. }] = &mut items[..] {
                return Ok(args.remove(0));
            }
            return node(Op::Array, items);
        }
        if self.take("{") {
            return self.hash();
        }
        if self.shared.is_at_load && self.take("`") {
            return self.command();
        }
        if self.take("$") {
            return self.global();
        }
        if self.take("@") {
            return self.prepared();
        }
        if self.rest.starts_with(char::is_uppercase) || self.take("::") {
            return self.constant();
        }
        match self.sees_follower() && !self.sees("if") && !self.sees("unless") {
            false if let Some(name) = self.name() => self.word(name),
            _ => Err(self.unexpected()),
        }
    }

    fn word(&mut self, name: &str) -> Parsed {
        match name {
            "nil" => return Ok(Op::Nil.into()),
            "true" | "false" => return Ok(Op::Bool(name == "true").into()),
            "if" | "unless" => return self.branches(name == "unless"),
            "case" => return self.case(),
            "begin" => return self.guarded(),
            "next" if self.blocks > 0 => return node(Op::Next, self.arguments(true)?),
            "defined" if self.take("?") => return self.defined(),
            "require" => return self.require(),
            _ if self.shared.is_at_load
                && let Some(parsed) = self.word_at_load(name) =>
            {
                return parsed;
            }
            _ => {}
        }
        let given = match name {
            "record" => Some(Op::Record),
            "time" if self.shared.time_is_number => Some(Op::EventTime),
            "time" => Some(Op::Time),
            "tag" => Some(Op::Tag(TagForm::Whole)),
            "tag_parts" => Some(Op::Tag(TagForm::Parts)),
            "tag_prefix" => Some(Op::Tag(TagForm::Prefixes)),
            "tag_suffix" => Some(Op::Tag(TagForm::Suffixes)),
            "hostname" => Method::function("Socket.gethostname").map(Op::Function),
            _ => None,
        };
        match (self.assignment_sign(), self.variable(name), given) {
            (Some(_), None, Some(_)) => unsupported(format!("assigning to `{name}`")),
            (Some(sign), ..) => self.assign_variable(name, sign),
            (None, Some(slot), _) => Ok(Op::Local(slot).into()),
            (None, None, Some(given)) => Ok(given.into()),
            _ if Method::function(name).is_some() => function(name, self.arguments(true)?),
            _ => Err(format!(
                "`{name}` is unknown or not supported (a field is `record[\"{name}\"]`)"
            )),
        }
    }

    /// `a[b]` is defined if `a` can be computed and has the method, whatever it would give.
    fn defined(&mut self) -> Parsed {
        match &self.arguments(true)?[..] {
            [Expr { op: Op::Call { method, .. }, args, .. }] if method.name == "[]" => {
                let has_method = call("respond_to?", vec![args[0].clone(), Expr::text("[]")])?;
                let answer = node(Op::If, vec![has_method, Expr::text("method"), Op::Nil.into()])?;
                node(Op::Rescue(Vec::new()), vec![answer, Op::Nil.into()])
            }
            _ => unsupported("`defined?` of anything but `a[b]`"),
        }
    }

    fn require(&mut self) -> Parsed {
        let arguments = self.arguments(true)?;
        let library = arguments.first().and_then(Expr::as_text).unwrap_or_default();
        if !LIBRARIES.contains(&library.split('/').next().unwrap_or_default()) {
            return unsupported(format!("the library {library:?}"));
        }
        Ok(Op::Bool(false).into())
    }

    fn global(&mut self) -> Parsed {
        if self.take("~") {
            return Ok(Op::LastMatch.into());
        }
        let number = if self.take("&") {
            Some(0)
        } else {
            self.take_while(|c| c.is_ascii_digit()).parse().ok().filter(|&number| number > 0)
        };
        number.map_or_else(|| unsupported("a global variable"), |it| group(Op::Int(it).into()))
    }

    fn prepared(&mut self) -> Parsed {
        let name = self.name().unwrap_or_default();
        let is_assigned = self.assignment_sign().is_some();
        match self.shared.constants.iter().rfind(|(known, _)| known == name) {
            // The slot is given later. Until then it marks a value that must not be changed.
            Some((_, value)) if !is_assigned => node(Op::PerTag(usize::MAX), vec![value.clone()]),
            _ => unsupported(format!("keeping `@{name}` from one record to the next")),
        }
    }

    pub(super) fn constant_name(&mut self) -> &'s str {
        let start = self.rest;
        while self.name().is_some()
            && self.rest.strip_prefix("::").is_some_and(|it| it.starts_with(char::is_uppercase))
        {
            self.take("::");
        }
        self.since(start)
    }

    fn constant(&mut self) -> Parsed {
        let name = self.constant_name();
        if self.take("[") {
            return function(&format!("{name}.[]"), self.list("]")?);
        }
        if self.rest.starts_with('(') {
            return function(name, self.arguments(false)?);
        }
        if self.take(".") || self.take("::") {
            self.skip_lines();
            let method = self.method_name().ok_or_else(|| self.unexpected())?;
            if self.shared.is_at_load
                && let Some(parsed) = self.file_call(name, method)
            {
                return parsed;
            }
            let mut arguments = self.arguments(true)?;
            if (name, method) == ("ENV", "fetch") {
                arguments.extend(self.any_block()?);
            }
            return match (name, method, &arguments[..]) {
                ("Regexp", "new" | "compile", [source]) if let Some(source) = source.as_text() => {
                    regex(source, "")
                }
                ("Regexp", "compile", _) => function("Regexp.new", arguments),
                ("Regexp", "last_match", []) => Ok(Op::LastMatch.into()),
                ("Regexp", "last_match", [_]) => group(arguments.remove(0)),
                _ => function(&format!("{name}.{method}"), arguments),
            };
        }
        match (name, CLASSES.iter().find(|class| **class == name)) {
            (_, Some(class)) => Ok(Op::Class(class).into()),
            _ if let Some(name) = name.strip_prefix("Encoding::") => {
                Ok(Expr::text(name.replace('_', "-")))
            }
            _ => unsupported(format!("`{name}`")),
        }
    }

    fn hash(&mut self) -> Parsed {
        match &mut self.list("}")?[..] {
            [] => Ok(Op::Hash.into()),
            [pairs] if matches!(pairs.op, Op::Hash) => Ok(std::mem::replace(pairs, Op::Nil.into())),
            _ => Err("a hash needs `=>` between each key and its value".to_owned()),
        }
    }
}
