//! What a script says in the log, cut to a length that a log can bear.

use std::fmt;

const MAX_BYTES: usize = 4096;

/// Words with spaces between them. Those past the limit are only counted.
#[derive(Default)]
pub struct Excerpt {
    kept: Vec<u8>,
    omitted: usize,
    has_words: bool,
}

impl Excerpt {
    #[must_use]
    pub fn with(mut self, word: &[u8]) -> Self {
        let gap: &[u8] = if self.has_words { b" " } else { b"" };
        for part in [gap, word] {
            let room = part.len().min(MAX_BYTES - self.kept.len());
            self.kept.extend_from_slice(&part[..room]);
            self.omitted += part.len() - room;
        }
        Self { has_words: true, ..self }
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&String::from_utf8_lossy(&self.kept))?;
        match self.omitted {
            0 => Ok(()),
            omitted => write!(out, "... ({omitted} more bytes)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_past_the_limit_are_counted() {
        let short = Excerpt::default().with(b"").with(b"a");
        assert_eq!(short.to_string(), " a");
        let long = short.with(&[b'x'; 5000]).with(b"end").to_string();
        assert_eq!(long, format!(" a {}... (911 more bytes)", "x".repeat(MAX_BYTES - 3)));
    }
}
