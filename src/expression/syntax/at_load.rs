//! The words and constants that only code at load has.

use super::calls::{call, function};
use super::{Parsed, Parser, unsupported};
use crate::expression::at_load::NO_VALUE;
use crate::expression::tree::Expr;

impl Parser<'_> {
    pub(super) fn word_at_load(&mut self, name: &str) -> Option<Parsed> {
        Some(match name {
            "worker_id" => Ok(Expr::text("0")),
            "use_nil" | "use_default" => function("raise", vec![Expr::text(NO_VALUE)]),
            "open" => self.opened_file(),
            "record" | "time" | "tag" | "tag_parts" | "tag_prefix" | "tag_suffix" => {
                Err(format!("there is no `{name}` while the file is read; write ${{...}} for that"))
            }
            _ => return None,
        })
    }

    pub(super) fn file_call(&mut self, owner: &str, method: &str) -> Option<Parsed> {
        let name = match (owner, method) {
            ("File", "open" | "new") => return Some(self.opened_file()),
            ("IPAddr", "new") => return Some(self.address_family()),
            ("File" | "IO", "read" | "readlines") => "load.read",
            ("File", "exist?" | "exists?" | "file?") => "load.exist?",
            _ => return None,
        };
        let result = self.arguments(true).and_then(|arguments| function(name, arguments));
        Some(if method == "readlines" {
            result.and_then(|it| call("lines", vec![it]))
        } else {
            result
        })
    }

    /// `IPAddr.new(host).ipv6?`, with which the DaemonSet's files put brackets around an address.
    fn address_family(&mut self) -> Parsed {
        let mut arguments = self.arguments(false)?;
        if arguments.len() != 1 || !self.take(".ipv6?") {
            return unsupported("any use of `IPAddr` but `ipv6?`");
        }
        arguments.push(Expr::text(":"));
        call("include?", arguments)
    }

    /// What follows a backtick. Nothing is run.
    pub(super) fn command(&mut self) -> Parsed {
        let command = self.take_while(|c| c != '`');
        self.expect("`")?;
        let printed = crate::net::host_name_by_command(command.trim());
        printed.map_or_else(|| unsupported("running a command"), |it| Ok(Expr::text(it + "\n")))
    }

    /// The bytes before the `}` that ends the code.
    pub fn length_to_brace(mut self) -> Option<usize> {
        let start = self.rest;
        self.statements().ok()?;
        self.skip_lines();
        self.rest.starts_with('}').then(|| self.since(start).len())
    }

    /// There are no files as values, so opening one must go on with reading all of it.
    fn opened_file(&mut self) -> Parsed {
        let mut arguments = self.arguments(false)?;
        arguments.truncate(1);
        let in_block = |parser: &mut Self| {
            let is_braced = parser.eat("{");
            ((is_braced || parser.keyword("do")) && parser.eat("|")).then_some(())?;
            let file = parser.name()?;
            (parser.eat("|") && parser.eat(file) && parser.take(".read")).then_some(())?;
            let is_bare = if is_braced { parser.eat("}") } else { parser.keyword("end") };
            is_bare.then_some(())
        };
        let whole =
            |parser: &mut Self| (parser.take(".") && parser.name()? == "read").then_some(());
        match self.attempt(whole).or_else(|| self.attempt(in_block)) {
            Some(()) => function("load.read", arguments),
            None => unsupported("any use of an open file but `read`"),
        }
    }
}
