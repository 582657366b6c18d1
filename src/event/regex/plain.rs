//! The parts of a pattern that the linear engine can run. Its `^` also matches after a last newline.

use fancy_regex::{Assertion, Expr, LookAround};
use regex_automata::meta;
use regex_syntax::hir::Hir;

/// A shorter part is in nearly every text.
const LEAST_NEEDED_BYTES: usize = 2;
const MOST_NEEDED_PARTS: usize = 3;

pub fn is_line_start(node: &Expr) -> bool {
    matches!(node, Expr::Assertion(Assertion::StartLineOniguruma { .. }))
}

fn is_plain(tree: &Expr) -> bool {
    !tree.has_descendant_or_self(|node| match node {
        Expr::Empty | Expr::Any { .. } | Expr::Literal { .. } | Expr::Delegate { .. } => false,
        Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::Repeat { .. } => false,
        Expr::Assertion(Assertion::StartText | Assertion::EndText) => false,
        Expr::Assertion(Assertion::EndLine { .. }) => false,
        Expr::Assertion(Assertion::WordBoundary | Assertion::NotWordBoundary) => false,
        other => !is_line_start(other),
    })
}

/// One part after the other, if all are plain.
pub fn parse<'e>(parts: impl IntoIterator<Item = &'e Expr>) -> Option<Hir> {
    let mut text = String::new();
    for part in parts {
        text.push_str("(?:");
        is_plain(part).then(|| part.to_str(&mut text, 0))?;
        text.push(')');
    }
    regex_syntax::parse(&text).ok()
}

/// Patterns that each match somewhere in a text, if `tree` does.
pub fn needed_parts(tree: &Expr) -> Vec<meta::Regex> {
    let mut parts = Vec::new();
    collect_needed(std::slice::from_ref(tree), &mut parts);
    parts.retain(|part| part.properties().minimum_len() >= Some(LEAST_NEEDED_BYTES));
    let compiled = parts.iter().filter_map(|part| meta::Builder::new().build_from_hir(part).ok());
    compiled.take(MOST_NEEDED_PARTS).collect()
}

fn collect_needed(sequence: &[Expr], parts: &mut Vec<Hir>) {
    for run in sequence.chunk_by(|a, b| is_plain(a) && is_plain(b)) {
        let inner: &Expr = match (parse(run), run) {
            (Some(part), _) => {
                parts.push(part);
                continue;
            }
            (_, [Expr::Concat(inner)]) => {
                collect_needed(inner, parts);
                continue;
            }
            (_, [Expr::Group(inner)]) => inner,
            (_, [Expr::LookAround(inner, LookAround::LookAhead | LookAround::LookBehind)]) => inner,
            _ => continue,
        };
        collect_needed(std::slice::from_ref(inner), parts);
    }
}
