//! Where a stage can send the records of a tag, told without any record.

use std::fmt::{self, Display};

use super::Resume;

/// As much of a tag as is known before the records are.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct TagSketch {
    pub start: String,
    /// Nothing follows `start`.
    pub is_whole: bool,
}

impl TagSketch {
    pub fn whole(tag: &str) -> Self {
        Self { start: tag.to_owned(), is_whole: true }
    }

    pub fn known(&self) -> Option<&str> {
        self.is_whole.then_some(&self.start)
    }
}

impl Display for TagSketch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let start = self.start.escape_debug();
        if self.is_whole { write!(f, "{start}") } else { write!(f, "{start}<?>") }
    }
}

pub struct Forecast {
    /// The ways out besides the next step.
    pub exits: Vec<(TagSketch, Resume)>,
    /// Whether a record can go on to the next step.
    pub passes: bool,
}

impl Forecast {
    /// Some records go to each of the stage's first `count` routes, with this tag.
    pub fn to_routes(count: usize, tag: &TagSketch) -> Self {
        let exits = (0..count).map(|route| (tag.clone(), Resume::Route(route)));
        Self { exits: exits.collect(), passes: true }
    }
}
