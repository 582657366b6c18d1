//! Flattens the syntax tree into a [`Program`]: scopes and statements here, expressions beside.
//!
//! Operations are emitted in the order in which Lua evaluates them, and `point` never claims a
//! write or a call that some way of getting there skips.

mod expression;

use std::collections::HashMap;

use full_moon::ast::{self, Ast, Block, FunctionBody, LastStmt, Parameter, Stmt, Var};
use full_moon::tokenizer::{TokenReference, TokenType};

use super::Obstacle;
use super::ir::{
    Action, ENTRY, Function, FunctionId, INERT, Key, List, MAIN, Node, Op, Point, PointId, Program,
    RESULTS, STRING, UNREACHABLE, Variable,
};
use super::syntax::unparsable;

pub(super) fn lower(ast: &Ast) -> Result<Program<'_>, Obstacle> {
    let mut lowering = Lowering { last_node: STRING, line: 1, ..Lowering::default() };
    lowering.program.points = vec![Point::Entry, Point::Unreachable];
    lowering.function(&[], false, ast.nodes());
    lowering.refusal.map_or(Ok(lowering.program), Err)
}

#[derive(Default)]
struct Lowering<'a> {
    program: Program<'a>,
    last_node: Node,
    /// The locals in scope under each name, innermost last.
    locals: HashMap<&'a str, Vec<(Node, Variable<'a>)>>,
    /// The names declared by each open block.
    scopes: Vec<Vec<&'a str>>,
    function: FunctionId,
    point: PointId,
    line: usize,
    refusal: Option<Obstacle>,
}

/// Something that can be read or assigned.
#[derive(Clone, Copy)]
enum Place<'a> {
    Variable(&'a str),
    Field(Node, Key<'a>),
    Value(Node),
}

impl<'a> Lowering<'a> {
    fn refuse(&mut self) {
        self.refusal.get_or_insert(unparsable(self.line));
    }

    fn node(&mut self) -> Node {
        self.last_node += 1;
        self.last_node
    }

    fn nodes(&mut self, count: usize) -> List<Node> {
        List((0..count).map(|_| self.node()).collect())
    }

    fn emit(&mut self, action: Action<'a>) {
        let ops = &mut self.program.ops;
        self.program.functions[self.function].ops.push(ops.len());
        ops.push(Op { action, function: self.function, point: self.point, line: self.line });
    }

    fn copy(&mut self, from: Node, to: Node) {
        self.emit(Action::Copy { from, to });
    }

    fn add_point(&mut self, point: Point) -> PointId {
        self.program.points.push(point);
        self.program.points.len() - 1
    }

    fn locate(&mut self, token: &TokenReference) {
        self.line = token.token().start_position().line();
    }

    fn name(&mut self, token: &'a TokenReference) -> &'a str {
        self.locate(token);
        if let TokenType::Identifier { identifier } = token.token_type() {
            return identifier.as_str();
        }
        self.refuse();
        ""
    }

    fn at_outermost_block(&self) -> bool {
        self.scopes.len() == 1
    }

    fn declare(&mut self, name: &'a str) -> Node {
        let node = self.node();
        let variable = Variable { name, owner: self.function, single: self.at_outermost_block() };
        self.locals.entry(name).or_default().push((node, variable));
        if let Some(scope) = self.scopes.last_mut() {
            scope.push(name);
        }
        node
    }

    fn declare_all(
        &mut self,
        names: impl Iterator<Item = &'a TokenReference>,
        values: &List<Node>,
    ) {
        for (position, name) in names.enumerate() {
            let name = self.name(name);
            let local = self.declare(name);
            self.copy(*values.at(position), local);
        }
    }

    fn scoped(&mut self, inside: impl FnOnce(&mut Self)) {
        self.scopes.push(Vec::new());
        inside(self);
        for name in self.scopes.pop().unwrap_or_default() {
            self.locals.entry(name).or_default().pop();
        }
    }

    /// Finds a variable, and whether it lives outside the current function.
    fn resolve(&mut self, name: &'a str) -> (Node, bool) {
        let (node, variable) = match self.locals.get(name).and_then(|locals| locals.last()) {
            Some(&(node, variable)) if variable.owner == self.function => return (node, false),
            Some(&local) => local,
            None => {
                let fresh = self.node();
                let variable = Variable { name, owner: MAIN, single: true };
                (*self.program.globals.entry(name).or_insert(fresh), variable)
            }
        };
        self.program.shared.insert(node, variable);
        (node, true)
    }

    fn read(&mut self, place: Place<'a>) -> Node {
        match place {
            Place::Variable(name) => {
                let (variable, outer) = self.resolve(name);
                if outer {
                    self.emit(Action::Read(variable));
                }
                variable
            }
            Place::Field(table, key) => {
                let to = self.node();
                self.emit(Action::Load { table, key, to });
                to
            }
            Place::Value(value) => value,
        }
    }

    fn write(&mut self, place: Place<'a>, value: Node) {
        match place {
            Place::Variable(name) => {
                let (variable, outer) = self.resolve(name);
                self.copy(value, variable);
                if outer {
                    self.emit(Action::Write(variable));
                    let before = self.point;
                    self.point = self.add_point(Point::AfterWrite { before, variable });
                }
            }
            Place::Field(table, key) => self.emit(Action::Store { table, key, value }),
            Place::Value(_) => self.refuse(),
        }
    }

    fn function(&mut self, names: &[&'a str], variadic: bool, block: &'a Block) -> FunctionId {
        let id = self.program.functions.len();
        let outer = (self.function, self.point, self.line);
        (self.function, self.point) = (id, ENTRY);
        self.scoped(|this| {
            let mut parameters: Vec<_> = names.iter().map(|name| this.declare(name)).collect();
            parameters.push(this.node());
            let results = this.nodes(RESULTS);
            this.program.functions.push(Function {
                parameters: List(parameters),
                variadic,
                results,
                ops: Vec::new(),
                exit: UNREACHABLE,
            });
            this.statements(block);
            this.leave();
        });
        (self.function, self.point, self.line) = outer;
        id
    }

    fn closure(&mut self, body: &'a FunctionBody, method: bool) -> Node {
        let mut names = Vec::from_iter(method.then_some("self"));
        let mut variadic = false;
        for parameter in body.parameters() {
            match parameter {
                Parameter::Name(name) => names.push(self.name(name)),
                Parameter::Ellipsis(_) => variadic = true,
                _ => self.refuse(),
            }
        }
        let function = self.function(&names, variadic, body.block());
        let to = self.node();
        self.emit(Action::NewFunction { function, to });
        to
    }

    fn leave(&mut self) {
        let exit = Point::Join(self.program.functions[self.function].exit, self.point);
        self.program.functions[self.function].exit = self.add_point(exit);
        self.point = UNREACHABLE;
    }

    fn block(&mut self, block: &'a Block) {
        self.scoped(|this| this.statements(block));
    }

    /// Lowers a loop's body, which may be skipped or left early.
    fn repeated(&mut self, inside: impl FnOnce(&mut Self)) {
        let before = self.point;
        self.scoped(inside);
        self.point = before;
    }

    fn statements(&mut self, block: &'a Block) {
        let start = self.point;
        for statement in block.stmts() {
            self.statement(statement, start);
        }
        match block.last_stmt() {
            None => {}
            Some(LastStmt::Break(_)) => self.point = UNREACHABLE,
            Some(LastStmt::Return(statement)) => {
                self.locate(statement.token());
                let values = self.expressions(statement.returns());
                let results = self.program.functions[self.function].results.clone();
                for position in 0..values.0.len().max(RESULTS) {
                    self.copy(*values.at(position), *results.at(position));
                }
                self.leave();
            }
            Some(_) => self.refuse(),
        }
    }

    fn statement(&mut self, statement: &'a Stmt, block_start: PointId) {
        match statement {
            Stmt::Assignment(assignment) => {
                let targets = assignment.variables().iter();
                let places: Vec<_> = targets.map(|target| self.place(target)).collect();
                let values = self.expressions(assignment.expressions());
                self.locate(assignment.equal_token());
                for (position, place) in places.into_iter().enumerate() {
                    self.write(place, *values.at(position));
                }
            }
            Stmt::LocalAssignment(assignment) => {
                let values = self.expressions(assignment.expressions());
                self.declare_all(assignment.names().iter(), &values);
            }
            Stmt::LocalFunction(declaration) => {
                let name = self.name(declaration.name());
                let local = self.declare(name);
                let function = self.closure(declaration.body(), false);
                self.copy(function, local);
            }
            Stmt::FunctionDeclaration(declaration) => self.function_declaration(declaration),
            Stmt::FunctionCall(call) => {
                self.chain(call.prefix(), call.suffixes());
            }
            Stmt::Do(statement) => self.block(statement.block()),
            Stmt::If(statement) => self.branches(statement),
            Stmt::While(statement) => {
                self.expression(statement.condition());
                self.repeated(|this| this.statements(statement.block()));
            }
            Stmt::Repeat(statement) => self.repeated(|this| {
                this.statements(statement.block());
                this.expression(statement.until());
            }),
            Stmt::NumericFor(statement) => {
                let bounds = [statement.start(), statement.end()];
                for bound in bounds.into_iter().chain(statement.step()) {
                    self.operand(bound, "used as a number");
                }
                self.repeated(|this| {
                    let name = this.name(statement.index_variable());
                    this.declare(name);
                    this.statements(statement.block());
                });
            }
            Stmt::GenericFor(statement) => {
                let values = self.expressions(statement.expressions());
                let control = self.node();
                let results = self.call(*values.at(0), List(vec![*values.at(1), control, INERT]));
                self.copy(*values.at(2), control);
                self.copy(*results.at(0), control);
                self.repeated(|this| {
                    this.declare_all(statement.names().iter(), &results);
                    this.statements(statement.block());
                });
            }
            Stmt::Goto(_) => self.point = UNREACHABLE,
            Stmt::Label(label) => {
                self.locate(label.name());
                // A jump back would make several instances of a `single` local.
                if self.at_outermost_block() {
                    self.refuse();
                }
                // Every jump to a label starts inside the label's block.
                self.point = block_start;
            }
            _ => self.refuse(),
        }
    }

    fn place(&mut self, target: &'a Var) -> Place<'a> {
        match target {
            Var::Name(name) => Place::Variable(self.name(name)),
            Var::Expression(path) => self.chain(path.prefix(), path.suffixes()).0,
            _ => {
                self.refuse();
                Place::Value(INERT)
            }
        }
    }

    fn function_declaration(&mut self, declaration: &'a ast::FunctionDeclaration) {
        let method = declaration.name().method_name();
        let mut place = None;
        for name in declaration.name().names().iter().chain(method) {
            let name = self.name(name);
            place = Some(match place {
                None => Place::Variable(name),
                Some(table) => Place::Field(self.read(table), Key::Name(name)),
            });
        }
        let function = self.closure(declaration.body(), method.is_some());
        self.write(place.unwrap_or(Place::Value(INERT)), function);
    }

    fn branches(&mut self, statement: &'a ast::If) {
        let first = (statement.condition(), statement.block());
        let others = statement.else_if().into_iter().flatten();
        let others = others.map(|branch| (branch.condition(), branch.block()));
        let mut after = UNREACHABLE;
        for (condition, block) in std::iter::once(first).chain(others) {
            self.expression(condition);
            let otherwise = self.point;
            self.block(block);
            after = self.add_point(Point::Join(after, self.point));
            self.point = otherwise;
        }
        if let Some(block) = statement.else_block() {
            self.block(block);
        }
        self.point = self.add_point(Point::Join(after, self.point));
    }
}
