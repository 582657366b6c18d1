//! Paths with placeholders. What a sender chose stays within one name: it adds no folder, and
//! never leads upward.

use crate::event::{Features, Record, Renderer, Template};
use crate::settings::{Result, Spanned};

/// Stands for the number of the part in a rendered path. No path can hold it otherwise.
pub const PART: char = '\0';

/// More than any file system takes for a name, so a value is only cut where it fails anyway.
const MAX_VALUE_BYTES: usize = 1024;

pub struct PathTemplate {
    /// Where a relative path starts.
    base: String,
    pieces: Vec<Piece<Template>>,
}

enum Piece<T> {
    Configured(T),
    Sent(T),
    Part,
}

impl PathTemplate {
    pub fn new(text: &Spanned<String>, features: &Features) -> Result<Self> {
        let Spanned { value: path, span } = text;
        if path.is_empty() || path.ends_with('/') || path.contains(PART) {
            return Err(span.error("expected the path of a file"));
        }
        if path.split('/').skip_while(|name| !name.contains("${")).any(is_dots) {
            return Err(span.error("`.` and `..` cannot follow a placeholder"));
        }
        let piece = |text| match text {
            "${part}" => Ok(Piece::Part),
            _ if text.starts_with("${") => Template::parse(text, features).map(Piece::Sent),
            _ => Template::parse(text, features).map(Piece::Configured),
        };
        let pieces: std::result::Result<_, _> = Template::pieces(path).map(piece).collect();
        let base = match span.folder() {
            _ if path.starts_with('/') => String::new(),
            folder if folder.as_os_str().is_empty() => "./".to_owned(),
            folder => format!("{}/", folder.display()),
        };
        Ok(Self { base, pieces: pieces.map_err(|cause| span.error(cause))? })
    }

    pub fn has_parts(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Part))
    }

    /// Whether a tag or a field has a say in the path.
    pub fn depends_on_senders(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Sent(_)))
    }

    /// A renderer for the records of one batch.
    pub fn renderer<'a>(&self) -> PathRenderer<'_, 'a> {
        let pieces = self.pieces.iter().map(|piece| match piece {
            Piece::Configured(template) => Piece::Configured(template.renderer()),
            Piece::Sent(template) => Piece::Sent(template.renderer()),
            Piece::Part => Piece::Part,
        });
        let (path, value) = Default::default();
        PathRenderer { base: &self.base, pieces: pieces.collect(), path, value }
    }
}

pub struct PathRenderer<'t, 'a> {
    base: &'t str,
    pieces: Vec<Piece<Renderer<'t, 'a>>>,
    path: String,
    value: String,
}

impl<'a> PathRenderer<'_, 'a> {
    pub fn render(&mut self, record: Record<'a>) -> &str {
        let (Self { base, pieces, path, value }, time) = (self, record.entry.time);
        path.clear();
        path.push_str(base);
        let mut first_sent = None;
        for piece in pieces {
            match piece {
                Piece::Part => path.push(PART),
                Piece::Configured(text) => text.render(record, time, None, path),
                Piece::Sent(lookup) => {
                    first_sent.get_or_insert_with(|| path.rfind('/').map_or(0, |at| at + 1));
                    value.clear();
                    lookup.render(record, time, None, value);
                    let kept = value[..value.floor_char_boundary(MAX_VALUE_BYTES)].chars();
                    path.extend(kept.map(|c| if c == '/' || c.is_control() { '_' } else { c }));
                }
            }
        }
        // Whole names are judged, since `${a}.${b}` can come to dots though neither value does.
        if let Some(start) = first_sent.filter(|&start| path[start..].split('/').any(is_dots)) {
            let rest = path.split_off(start);
            let safe = |name| if is_dots(name) { &"__"[..name.len()] } else { name };
            path.push_str(&rest.split('/').map(safe).collect::<Vec<_>>().join("/"));
        }
        if path.ends_with('/') {
            path.push('_');
        }
        path
    }
}

fn is_dots(name: &str) -> bool {
    matches!(name, "." | "..")
}
