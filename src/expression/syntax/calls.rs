//! Calls with their arguments and blocks, and all that can be checked about them at load.

use super::literals::regex;
use super::scanner::is_in_name;
use super::{Parsed, Parser, node, unsupported};
use crate::event::{TimeParser, TimeRules};
use crate::expression::library::{Encoding, check_format};
use crate::expression::methods::Method;
use crate::expression::moment::check_time_format;
use crate::expression::tree::{Expr, Op};

impl Parser<'_> {
    pub(super) fn calls_on(&mut self, mut receiver: Expr) -> Parsed {
        loop {
            receiver = if self.eat("[") {
                let mut args = vec![receiver];
                args.extend(self.list("]")?);
                if let Some(sign) = self.assignment_sign() {
                    return self.assign_item(args, sign);
                }
                call("[]", args)?
            } else if let Some(skips_nil) = self.attempt(Self::dot) {
                self.method_call(receiver, skips_nil)?
            } else {
                return Ok(receiver);
            };
        }
    }

    /// Whether it is `&.`.
    fn dot(&mut self) -> Option<bool> {
        self.skip_lines();
        let skips_nil = self.take("&");
        (self.take(".") && !self.rest.starts_with('.')).then_some(skips_nil)
    }

    fn method_call(&mut self, receiver: Expr, skips_nil: bool) -> Parsed {
        self.skip_lines();
        let name = self.method_name().or_else(|| self.take("[]").then_some("[]"));
        let name = name.ok_or_else(|| self.unexpected())?;
        if matches!(name, "map" | "collect") && self.take(".with_index") {
            let numbered = checked_call("each_with_index", vec![receiver], skips_nil)?;
            let block = self.any_block()?;
            return checked_call(name, [numbered].into_iter().chain(block).collect(), skips_nil);
        }
        let takes_any = Method::named(name).is_some_and(|method| *method.arguments.end() > 0);
        let mut args = vec![receiver];
        args.extend(self.arguments(takes_any)?);
        if matches!(name, "inject" | "reduce")
            && let Some(Expr { op: Op::Symbol(operator), .. }) = args[1..].last().cloned()
        {
            args.pop();
            args.push(self.symbol_block(&String::from_utf8_lossy(&operator))?);
        } else if let Some(block) = self.any_block()? {
            args.push(block);
        } else if matches!(name, "each_with_index" | "each_slice") {
            // An Enumerator is made as an array, so it is good only for what both do alike.
            let follows =
                |next: &&str| self.rest.strip_prefix('.').is_some_and(|it| it.starts_with(next));
            if !["map", "collect", "to_a", "to_h", "select", "reject"].iter().any(follows) {
                return unsupported(format!("`{name}` without a block"));
            }
        }
        checked_call(name, args, skips_nil)
    }

    pub(super) fn any_block(&mut self) -> Parsed<Option<Expr>> {
        let closer = if self.eat("{") { Some("}") } else { self.keyword("do").then_some("end") };
        closer.map(|closer| self.block(closer)).transpose()
    }

    /// In parentheses, or if `may_be_bare`, after a space.
    pub(super) fn arguments(&mut self, may_be_bare: bool) -> Parsed<Vec<Expr>> {
        if self.take("(") {
            return self.list(")");
        }
        let starts = self.attempt(|parser| {
            (may_be_bare && parser.rest.starts_with(' ')).then_some(())?;
            parser.skip_spaces();
            let starts = match parser.rest.as_bytes() {
                [b'"' | b'\'' | b'$' | b'@' | b'(' | b'[', ..] => true,
                [b':', next, ..] => next.is_ascii_alphabetic(),
                [b'/' | b'-' | b'%', next, ..] => !next.is_ascii_whitespace(),
                _ => parser.rest.starts_with(is_in_name) && !parser.sees_follower(),
            };
            starts.then_some(())
        });
        if starts.is_some() { self.list("") } else { Ok(Vec::new()) }
    }

    /// Items up to `closer`, or without one, for as long as there are commas. Pairs at the end make
    /// one hash.
    pub(super) fn list(&mut self, closer: &str) -> Parsed<Vec<Expr>> {
        let (mut items, mut pairs) = (Vec::new(), Vec::new());
        loop {
            self.skip_lines();
            if !closer.is_empty() && self.rest.starts_with(closer) {
                break;
            }
            if let Some(label) = self.attempt(Self::label) {
                pairs.extend([label, self.operand()?]);
            } else if pairs.is_empty() && self.take("*") {
                items.push(node(Op::Splat, vec![self.operand()?])?);
            } else if closer == ")" && self.take("&:") {
                let name = self.symbol_name().ok_or_else(|| self.unexpected())?;
                items.push(self.symbol_block(name)?);
            } else {
                let item = self.operand()?;
                match &item.op {
                    _ if self.eat("=>") => pairs.extend([item, self.operand()?]),
                    Op::Text(name) if self.take(":") => {
                        pairs.extend([Op::Symbol(name.clone()).into(), self.operand()?]);
                    }
                    _ if pairs.is_empty() => items.push(item),
                    _ => return Err(self.unexpected()),
                }
            }
            if !self.eat(",") {
                break;
            }
        }
        if !closer.is_empty() {
            self.expect(closer)?;
        }
        if !pairs.is_empty() {
            items.push(node(Op::Hash, pairs)?);
        }
        with_one_splat(items)
    }

    fn label(&mut self) -> Option<Expr> {
        let name = self.name()?;
        (self.take(":") && !self.rest.starts_with(':'))
            .then(|| Op::Symbol(name.as_bytes().into()).into())
    }

    fn block(&mut self, closer: &str) -> Parsed {
        let (outer, first) = (self.variables.len(), self.shared.locals);
        let mut steps = Vec::new();
        self.skip_lines();
        let is_numbered = !self.take("|");
        let mut parameters = match is_numbered {
            true => vec![self.declare("_1"), self.declare("_2")],
            false => self.parameters("|", &mut steps)?,
        };
        self.blocks += 1;
        steps.push(if closer == "end" { self.guarded()? } else { self.statements()? });
        if closer != "end" {
            self.expect(closer)?;
        }
        let is_used = |slot| steps[0].any(&|op| matches!(op, Op::Local(it) if *it == slot));
        while is_numbered && parameters.pop_if(|slot| !is_used(*slot)).is_some() {}
        self.blocks -= 1;
        self.variables.truncate(outer);
        node(Op::Block { parameters, locals: first..self.shared.locals }, steps)
    }

    /// A parameter in parentheses is spread by one of `steps`.
    fn parameters(&mut self, closer: &str, steps: &mut Vec<Expr>) -> Parsed<Vec<usize>> {
        let mut slots = Vec::new();
        while !self.eat(closer) {
            if !slots.is_empty() {
                self.expect(",")?;
            }
            if closer == "|" && self.eat("(") {
                let (slot, inner) = (self.temporary(), self.parameters(")", steps)?);
                steps.push(node(Op::Spread(inner), vec![Op::Local(slot).into()])?);
                slots.push(slot);
            } else {
                self.skip_spaces();
                let name = self.name().ok_or_else(|| self.unexpected())?;
                slots.push(self.declare(name));
            }
        }
        Ok(slots)
    }

    /// The block that `&:name` stands for.
    fn symbol_block(&mut self, name: &str) -> Parsed {
        let count = 1 + Method::named(name).map_or(0, |method| *method.arguments.start());
        let parameters: Vec<_> = (0..count).map(|_| self.temporary()).collect();
        let body = call(name, parameters.iter().map(|&slot| Op::Local(slot).into()).collect())?;
        node(Op::Block { parameters, locals: 0..0 }, vec![body])
    }
}

/// If one of the items has a `*`, all become one that has.
fn with_one_splat(items: Vec<Expr>) -> Parsed<Vec<Expr>> {
    if !items.iter().any(|item| matches!(item.op, Op::Splat)) {
        return Ok(items);
    }
    let all = items.into_iter().try_fold(Op::Array.into(), |before, item| {
        let more = match item.op {
            Op::Splat => function("Array", item.args)?,
            Op::Block { .. } => return unsupported("`&` after `*`"),
            _ => node(Op::Array, vec![item])?,
        };
        call("+", vec![before, more])
    })?;
    Ok(vec![node(Op::Splat, vec![all])?])
}

/// `args` starts with the receiver.
pub fn call(name: &str, args: Vec<Expr>) -> Parsed {
    checked_call(name, args, false)
}

/// A group of the last match.
pub fn group(which: Expr) -> Parsed {
    checked_call("[]", vec![Op::LastMatch.into(), which], true)
}

fn checked_call(name: &str, mut args: Vec<Expr>, skips_nil: bool) -> Parsed {
    let Some(method) = Method::named(name) else {
        return unsupported(format!("the method `{name}`"));
    };
    check_counts(method, &args[1..])?;
    if method.changes {
        refuse_change(&args[0])?;
    }
    let encoding = |arg: &Expr| Encoding::named(arg.as_text()?);
    match (name, &args[1..]) {
        (_, [Expr { op: Op::Block { parameters, .. }, .. }])
            if parameters.len() == 1
                && matches!(args[0].op, Op::Call { method, .. } if method.name == "each_with_index") =>
        {
            return unsupported("a block that leaves out the index");
        }
        ("strftime", [format]) => check_time_format(written_out(format, name)?)?,
        ("match" | "match?", [pattern]) if !is_regex(&args[0]) => {
            if let Some(source) = pattern.as_text() {
                args[1] = regex(source, "")?;
            }
        }
        ("%", _) if let Some(format) = args[0].as_text() => check_format(format)?,
        ("force_encoding", [to]) if encoding(to) != Some(Encoding::Utf8) => {
            return unsupported("an encoding other than UTF-8");
        }
        ("encode" | "encode!", [to, rest @ ..])
            if !matches!(encoding(to), Some(Encoding::Utf8 | Encoding::Ascii))
                || !rest
                    .iter()
                    .all(|arg| encoding(arg).is_some() || matches!(arg.op, Op::Hash)) =>
        {
            return unsupported("`encode` with this encoding");
        }
        _ => {}
    }
    node(Op::Call { method, skips_nil }, args)
}

fn is_regex(expr: &Expr) -> bool {
    matches!(expr.op, Op::Regex(_))
        || matches!(expr.op, Op::Function(it) if matches!(it.name, "Regexp.new" | "regex.new"))
}

pub fn function(name: &str, args: Vec<Expr>) -> Parsed {
    let Some(function) = Method::function(name) else { return unsupported(format!("`{name}`")) };
    check_counts(function, &args)?;
    if name.ends_with("strptime") {
        TimeParser::new(written_out(&args[1], name)?, TimeRules::default())?;
    } else if matches!(name, "format" | "sprintf") {
        check_format(written_out(&args[0], name)?)?;
    }
    node(Op::Function(function), args)
}

fn written_out<'e>(format: &'e Expr, name: &str) -> Parsed<&'e str> {
    format.as_text().map_or_else(|| unsupported(format!("`{name}` with a computed format")), Ok)
}

fn check_counts(method: &Method, args: &[Expr]) -> Parsed<()> {
    let has_block = args.last().is_some_and(|arg| matches!(arg.op, Op::Block { .. }));
    let (name, count) = (method.name, args.len() - usize::from(has_block));
    if args[..count].iter().any(|arg| matches!(arg.op, Op::Block { .. })) {
        Err(format!("the block of `{name}` must come last"))
    } else if args.first().is_some_and(|arg| matches!(arg.op, Op::Splat))
        && (*method.arguments.end() < 99 || method.classes == "-")
    {
        unsupported(format!("`{name}` with `*`"))
    } else if has_block && !method.takes_block {
        unsupported(format!("`{name}` with a block"))
    } else if !has_block && (method.needs_block || name.contains("sub") && count == 1) {
        unsupported(format!("`{name}` without a block"))
    } else if !method.arguments.contains(&count) {
        unsupported(format!("`{name}` with {count} arguments"))
    } else {
        Ok(())
    }
}

/// In Ruby, such a change would reach the records that follow.
pub fn refuse_change(receiver: &Expr) -> Parsed<()> {
    match receiver.op {
        Op::Tag(_) | Op::PerTag(_) => unsupported("changing the tag or a prepared value"),
        Op::Call { method, .. } if method.name == "[]" => refuse_change(&receiver.args[0]),
        _ => Ok(()),
    }
}
