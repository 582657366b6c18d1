//! Parses a script, refusing what would overflow the stack or what LuaJIT reads differently.

use full_moon::LuaVersion;
use full_moon::ast::Ast;
use full_moon::tokenizer::{Lexer, LexerResult, Symbol, TokenType};

use super::Obstacle;

/// Bounds the height of the syntax tree. LuaJIT itself stops at 200 nested levels.
const MAX_HEIGHT: usize = 400;

pub(super) fn parse(source: &[u8]) -> Result<Ast, Obstacle> {
    let refuse = |offset: usize, reason| {
        let breaks = source[..offset].iter().filter(|&&byte| byte == b'\n');
        Obstacle::new(breaks.count() + 1, reason)
    };
    let text = str::from_utf8(source)
        .map_err(|error| refuse(error.valid_up_to(), "the script is not UTF-8"))?;
    // A lone carriage return ends a comment for LuaJIT only, which would hide code from us.
    let lone_return = |pair: &[u8]| pair[0] == b'\r' && pair[1] != b'\n';
    if let Some(offset) = source.windows(2).position(lone_return) {
        return Err(refuse(offset, "a line ends in a bare carriage return"));
    }
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    check_tokens(text)?;
    full_moon::parse(text)
        .map_err(|errors| unparsable(errors.first().map_or(1, |error| error.range().0.line())))
}

pub(super) fn unparsable(line: usize) -> Obstacle {
    Obstacle::new(line, "the syntax is not understood")
}

/// An open bracket or block.
#[derive(Default)]
struct Level {
    closer: Option<Symbol>,
    /// Operators in the current expression, each of which may add a level to the tree.
    operators: usize,
    most_operators: usize,
    tallest_child: usize,
}

impl Level {
    fn height(&self) -> usize {
        1 + self.most_operators + self.tallest_child
    }
}

/// Bounds the height of the tree without building it.
fn check_tokens(text: &str) -> Result<(), Obstacle> {
    use Symbol::*;

    let mut lexer = Lexer::new(text, LuaVersion::new());
    let mut outer = Vec::new();
    let mut level = Level::default();
    let mut after_hash = false;
    let mut line = 1;
    while let Some(result) = lexer.consume() {
        let LexerResult::Ok(token) = result else {
            return Err(unparsable(line));
        };
        line = token.token().start_position().line();
        let symbol = match token.token_type() {
            TokenType::Symbol { symbol } => Some(*symbol),
            // LuaJIT skips `#12` as a line directive.
            TokenType::Number { .. } if after_hash => return Err(unparsable(line)),
            _ => None,
        };
        after_hash = symbol == Some(Hash);
        match symbol {
            None | Some(Dot | Colon | Nil | True | False | Ellipsis) => {}
            Some(opener @ (LeftParen | LeftBracket | LeftBrace | Repeat | Function | Do | If)) => {
                outer.push(std::mem::take(&mut level));
                level.closer = Some(match opener {
                    LeftParen => RightParen,
                    LeftBracket => RightBracket,
                    LeftBrace => RightBrace,
                    Repeat => Until,
                    _ => End,
                });
            }
            Some(RightParen | RightBracket | RightBrace | Until | End) => {
                let parent = outer.pop().filter(|_| level.closer == symbol);
                let height = level.height();
                level = parent.ok_or_else(|| unparsable(line))?;
                level.tallest_child = level.tallest_child.max(height);
            }
            Some(
                Comma | Semicolon | Equal | Local | Return | Then | ElseIf | While | For | Goto,
            ) => level.operators = 0,
            Some(_) => {
                level.operators += 1;
                level.most_operators = level.most_operators.max(level.operators);
            }
        }
        if outer.len() + level.height() > MAX_HEIGHT {
            return Err(Obstacle::new(line, "the script is nested too deeply"));
        }
    }
    if outer.is_empty() { Ok(()) } else { Err(unparsable(line)) }
}
