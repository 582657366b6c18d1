//! Takes spaces, signs and words off the source.

use super::{Parsed, Parser};

/// Words that end an expression, or go on with it, and so cannot start an argument.
const FOLLOWERS: [&str; 14] = [
    "and", "do", "else", "elsif", "end", "ensure", "if", "in", "or", "rescue", "then", "unless",
    "when", "while",
];

pub fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

impl<'s> Parser<'s> {
    /// Stays in the line.
    pub(super) fn skip_spaces(&mut self) {
        loop {
            self.rest = self.rest.trim_start_matches([' ', '\t', '\r']);
            if self.rest.starts_with('#') {
                self.rest = &self.rest[self.rest.find('\n').unwrap_or(self.rest.len())..];
            } else if !self.take("\\\n") {
                return;
            }
        }
    }

    pub(super) fn skip_lines(&mut self) {
        while self.eat("\n") {}
    }

    /// Whether there was a `;` or a line's end.
    pub(super) fn skip_separators(&mut self) -> bool {
        let mut found = false;
        while self.eat("\n") || self.eat(";") {
            found = true;
        }
        found
    }

    /// Takes `sign` if it comes at once.
    pub(super) fn take(&mut self, sign: &str) -> bool {
        self.rest.strip_prefix(sign).map(|rest| self.rest = rest).is_some()
    }

    /// Takes `sign` if it comes after any spaces.
    pub(super) fn eat(&mut self, sign: &str) -> bool {
        self.skip_spaces();
        self.take(sign)
    }

    pub(super) fn expect(&mut self, sign: &str) -> Parsed<()> {
        self.skip_lines();
        let found = if sign.starts_with(is_in_name) { self.keyword(sign) } else { self.take(sign) };
        if found { Ok(()) } else { Err(format!("`{sign}` is missing: {}", self.unexpected())) }
    }

    pub(super) fn next_char(&mut self) -> Option<char> {
        let next = self.rest.chars().next()?;
        self.rest = &self.rest[next.len_utf8()..];
        Some(next)
    }

    pub(super) fn take_while(&mut self, fits: impl Fn(char) -> bool) -> &'s str {
        let (taken, rest) =
            self.rest.split_at(self.rest.find(|c| !fits(c)).unwrap_or(self.rest.len()));
        self.rest = rest;
        taken
    }

    pub(super) fn name(&mut self) -> Option<&'s str> {
        let starts = self.rest.starts_with(|c: char| c.is_alphabetic() || c == '_');
        starts.then(|| self.take_while(is_in_name))
    }

    /// A name with its `?` or `!`.
    pub(super) fn method_name(&mut self) -> Option<&'s str> {
        let start = self.rest;
        self.name()?;
        if let [b'?' | b'!', after @ ..] = self.rest.as_bytes()
            && (!after.starts_with(b"=") || matches!(after, [_, b'=' | b'~' | b'>', ..]))
        {
            self.next_char();
        }
        Some(self.since(start))
    }

    pub(super) fn since(&self, start: &'s str) -> &'s str {
        &start[..start.len() - self.rest.len()]
    }

    pub(super) fn sees(&self, word: &str) -> bool {
        self.rest.strip_prefix(word).is_some_and(|after| !after.starts_with(is_in_name))
    }

    pub(super) fn keyword(&mut self, word: &str) -> bool {
        self.skip_spaces();
        self.sees(word) && self.take(word)
    }

    pub(super) fn sees_follower(&self) -> bool {
        FOLLOWERS.iter().any(|word| self.sees(word))
    }

    /// Goes back to where it was if `rule` finds nothing.
    pub(super) fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Option<T>) -> Option<T> {
        let start = self.rest;
        let found = rule(self);
        if found.is_none() {
            self.rest = start;
        }
        found
    }

    pub(super) fn unexpected(&self) -> String {
        match &self.rest[..self.rest.floor_char_boundary(20)] {
            "" => "it ends too soon".to_owned(),
            next => format!("{next:?} cannot come here"),
        }
    }
}
