//! The list of what an expression may call. A call that is not in it is refused at load.

use std::ops::RangeInclusive;
use std::sync::LazyLock;

#[derive(Debug)]
pub struct Method {
    pub name: &'static str,
    /// A letter for each class that has it in Ruby. That tells Ruby's `NoMethodError`, which can be
    /// rescued, from a gap in this library, which cannot.
    pub classes: &'static str,
    pub arguments: RangeInclusive<usize>,
    pub takes_block: bool,
    pub needs_block: bool,
    /// It may change its receiver.
    pub changes: bool,
    /// Equal arguments may give different results.
    pub varies: bool,
}

pub static METHODS: LazyLock<Vec<Method>> = LazyLock::new(|| {
    let lines = include_str!("methods.txt").lines().filter(|line| !line.starts_with('#'));
    lines.map(|line| Method::read(line).expect("a constant")).collect()
});

impl Method {
    fn read(line: &'static str) -> Option<Self> {
        let words: Vec<_> = line.split(' ').collect();
        let [name, classes, count, ref traits @ ..] = words[..] else { return None };
        let (least, most) = count.split_once('-').unwrap_or((count, count));
        Some(Self {
            name,
            classes,
            arguments: least.parse().ok()?..=most.parse().ok()?,
            takes_block: traits.iter().any(|word| word.ends_with("block")),
            needs_block: traits.contains(&"needs_block"),
            changes: traits.contains(&"changes"),
            varies: traits.contains(&"varies"),
        })
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        METHODS.iter().find(|method| method.name == name && method.classes != "-")
    }

    pub fn function(name: &str) -> Option<&'static Self> {
        METHODS.iter().find(|method| method.name == name && method.classes == "-")
    }
}
