//! The words and constants that only code at load has.

use super::calls::function;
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
            ("File" | "IO", "read") => "load.read",
            ("File", "exist?" | "exists?" | "file?") => "load.exist?",
            _ => return None,
        };
        Some(self.arguments(true).and_then(|arguments| function(name, arguments)))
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
