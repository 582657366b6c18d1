//! Lowers expressions.

use full_moon::ast::punctuated::Punctuated;
use full_moon::ast::{
    BinOp, Call, Expression, Field, FunctionArgs, Index, Prefix, Suffix, TableConstructor, UnOp,
};
use full_moon::tokenizer::{Symbol, TokenReference, TokenType};

use super::super::ir::{Action, INERT, Key, List, Node, Point, RESULTS, STRING};
use super::super::library;
use super::{Lowering, Place};

impl<'a> Lowering<'a> {
    pub(super) fn expressions(&mut self, list: &'a Punctuated<Expression>) -> List<Node> {
        let mut nodes = Vec::new();
        for (position, expression) in list.iter().enumerate() {
            if position + 1 == list.len() {
                nodes.extend(self.all_values(expression).0);
                return List(nodes);
            }
            nodes.push(self.expression(expression));
        }
        List(vec![INERT])
    }

    /// Lowers an expression in last position, where a call or `...` gives several values.
    fn all_values(&mut self, expression: &'a Expression) -> List<Node> {
        match expression {
            Expression::FunctionCall(call) => self.chain(call.prefix(), call.suffixes()).1,
            Expression::Symbol(token) if is_ellipsis(token.token_type()) => {
                List(vec![self.varargs()])
            }
            _ => List(vec![self.expression(expression), INERT]),
        }
    }

    fn varargs(&self) -> Node {
        let parameters = &self.program.functions[self.function].parameters;
        *parameters.at(usize::MAX)
    }

    pub(super) fn expression(&mut self, expression: &'a Expression) -> Node {
        match expression {
            Expression::Symbol(token) if is_ellipsis(token.token_type()) => self.varargs(),
            Expression::Symbol(_) | Expression::Number(_) => INERT,
            Expression::String(token) => self.string(token),
            Expression::Parentheses { expression, .. } => self.expression(expression),
            Expression::Function(function) => self.closure(function.body(), false),
            Expression::FunctionCall(_) => *self.all_values(expression).at(0),
            Expression::TableConstructor(constructor) => self.table(constructor),
            Expression::Var(variable) => {
                let place = self.place(variable);
                self.read(place)
            }
            Expression::UnaryOperator { unop, expression } => {
                match unop {
                    UnOp::Not(_) => self.expression(expression),
                    UnOp::Hash(_) => self.operand(expression, "measured with `#`"),
                    _ => self.operand(expression, "used as a number"),
                };
                INERT
            }
            Expression::BinaryOperator { lhs, binop, rhs } => self.binary(lhs, binop, rhs),
            _ => {
                self.refuse();
                INERT
            }
        }
    }

    fn string(&mut self, token: &TokenReference) -> Node {
        let TokenType::StringLiteral { literal, .. } = token.token_type() else { return STRING };
        let Some(module) = library::module(literal) else { return STRING };
        let node = self.node();
        self.copy(STRING, node);
        self.program.modules.insert(node, module);
        node
    }

    /// Lowers an expression whose whole value is needed.
    pub(super) fn operand(&mut self, expression: &'a Expression, how: &'static str) -> Node {
        let value = self.expression(expression);
        self.emit(Action::Escape { value, how });
        value
    }

    fn binary(&mut self, left: &'a Expression, operator: &BinOp, right: &'a Expression) -> Node {
        match operator {
            BinOp::And(_) | BinOp::Or(_) => {
                let left = self.expression(left);
                let before = self.point;
                let right = self.expression(right);
                self.point = before;
                // `and` yields its left side only when that is nil or false.
                if matches!(operator, BinOp::And(_)) {
                    return right;
                }
                let either = self.node();
                self.copy(left, either);
                self.copy(right, either);
                either
            }
            BinOp::TwoEqual(_) | BinOp::TildeEqual(_) => {
                self.expression(left);
                self.expression(right);
                INERT
            }
            _ => {
                self.operand(left, "used as a string or number");
                self.operand(right, "used as a string or number");
                STRING
            }
        }
    }

    fn key(&mut self, expression: &'a Expression) -> Key<'a> {
        if let Expression::String(token) = expression
            && let TokenType::StringLiteral { literal, .. } = token.token_type()
            // Without escapes and line breaks, a literal's text is its value.
            && !literal.contains(['\\', '\n', '\r'])
        {
            return Key::Name(literal.as_str());
        }
        Key::Computed(self.operand(expression, "used as a key"))
    }

    fn table(&mut self, constructor: &'a TableConstructor) -> Node {
        let table = self.node();
        self.emit(Action::NewTable { to: table });
        for field in constructor.fields() {
            match field {
                Field::NameKey { key, value, .. } => {
                    let key = Key::Name(self.name(key));
                    let value = self.expression(value);
                    self.emit(Action::Store { table, key, value });
                }
                Field::ExpressionKey { key, value, .. } => {
                    let key = self.key(key);
                    let value = self.expression(value);
                    self.emit(Action::Store { table, key, value });
                }
                Field::NoKey(item) => {
                    let key = Key::Computed(INERT);
                    for value in self.all_values(item).0 {
                        self.emit(Action::Store { table, key, value });
                    }
                }
                _ => self.refuse(),
            }
        }
        table
    }

    /// Lowers `a.b[c](d):e()`, giving the place it ends at and the results of its last call.
    pub(super) fn chain(
        &mut self,
        prefix: &'a Prefix,
        suffixes: impl Iterator<Item = &'a Suffix>,
    ) -> (Place<'a>, List<Node>) {
        let mut results = List(vec![INERT]);
        let mut place = match prefix {
            Prefix::Name(name) => Place::Variable(self.name(name)),
            Prefix::Expression(expression) => Place::Value(self.expression(expression)),
            _ => {
                self.refuse();
                Place::Value(INERT)
            }
        };
        for suffix in suffixes {
            let value = self.read(place);
            match suffix {
                Suffix::Index(Index::Dot { name, .. }) => {
                    place = Place::Field(value, Key::Name(self.name(name)));
                }
                Suffix::Index(Index::Brackets { expression, .. }) => {
                    place = Place::Field(value, self.key(expression));
                }
                Suffix::Call(Call::AnonymousCall(arguments)) => {
                    let arguments = self.arguments(arguments);
                    results = self.call(value, arguments);
                    place = Place::Value(*results.at(0));
                }
                Suffix::Call(Call::MethodCall(call)) => {
                    let name = self.name(call.name());
                    let how = "the object of a method call";
                    self.emit(Action::Escape { value, how });
                    let method = self.read(Place::Field(value, Key::Name(name)));
                    let mut arguments = self.arguments(call.args());
                    arguments.0.insert(0, value);
                    results = self.call(method, arguments);
                    place = Place::Value(*results.at(0));
                }
                _ => self.refuse(),
            }
        }
        (place, results)
    }

    fn arguments(&mut self, arguments: &'a FunctionArgs) -> List<Node> {
        match arguments {
            FunctionArgs::Parentheses { arguments, .. } => self.expressions(arguments),
            FunctionArgs::String(token) => List(vec![self.string(token), INERT]),
            FunctionArgs::TableConstructor(table) => List(vec![self.table(table), INERT]),
            _ => {
                self.refuse();
                List(vec![INERT])
            }
        }
    }

    pub(super) fn call(&mut self, callee: Node, arguments: List<Node>) -> List<Node> {
        let results = self.nodes(RESULTS);
        self.emit(Action::Call { callee, arguments, results: results.clone() });
        let before = self.point;
        self.point = self.add_point(Point::AfterCall { before, callee });
        results
    }
}

fn is_ellipsis(token: &TokenType) -> bool {
    matches!(token, TokenType::Symbol { symbol } if *symbol == Symbol::Ellipsis)
}
