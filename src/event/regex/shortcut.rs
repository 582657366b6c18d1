//! A fast way to the groups of a plain pattern.
//!
//! The linear engine pays for every byte when it tracks groups. Patterns for logs are mostly runs
//! such as `[^ ]*` between literals, and a backtracker passes each of those with one search.
//!
//! - Choices are tried in the order that the linear engine prefers, so both give the same groups.
//! - All work is paid from an allowance that is linear in the text. When it runs out there is no
//!   answer, and the linear engine takes over. That also ends a loop whose body matches nothing.
//! - A class holds all of non-ASCII or none of it; else only ASCII text is taken. So the matcher
//!   works on bytes, and `starts` keeps it from going on in the middle of a character.

use regex_automata::util::primitives::NonMaxUsize;
use regex_syntax::hir::{Class, Hir, HirKind, Look, Repetition};
use smallvec::SmallVec;

use super::Slot;

/// Counted repetitions are written out, which can make a program too long to be worth it.
const MAX_STEPS: usize = 8192;
/// Keeps the memory of a match small, however long the text is.
const MAX_RETRIES: usize = 4096;
const ALLOWANCE: usize = 2048;
const ALLOWANCE_PER_BYTE: usize = 16;

#[derive(Debug, Default)]
pub struct Shortcut {
    steps: Vec<Step>,
    /// For each step, the bytes before which the rest of the pattern may match.
    starts: Vec<ByteSet>,
    needs_ascii: bool,
    is_anchored: bool,
}

#[derive(Debug)]
enum Step {
    Literal(Box<[u8]>),
    One(ByteSet),
    /// As many as there are. A class that lacks just one byte has it here, for `memchr`.
    Greedy(ByteSet, Option<u8>),
    /// As few as will do.
    Lazy(ByteSet),
    /// Goes to the first step, and to the second if that fails.
    Fork(usize, usize),
    Jump(usize),
    Save(usize),
    Look(Look),
    Done,
}

/// What to do after a failure.
enum Retry {
    Resume {
        step: usize,
        at: usize,
    },
    /// Ends a greedy run before `end`, but not before `start`, and goes on at `step`.
    Shorten {
        step: usize,
        start: usize,
        end: usize,
    },
    Restore {
        slot: usize,
        to: Slot,
    },
}

type Retries = SmallVec<[Retry; 96]>;

impl Shortcut {
    pub fn new(pattern: &Hir) -> Option<Self> {
        let first = pattern.properties().look_set_prefix();
        let is_anchored = first.contains(Look::Start) || first.contains(Look::StartLF);
        let mut program = Self { is_anchored, ..Self::default() };
        program.compile(pattern)?;
        program.steps.push(Step::Done);
        program.find_starts();
        Some(program)
    }

    /// Whether a match can only begin where a line does.
    pub fn is_anchored(&self) -> bool {
        self.is_anchored
    }

    /// Tells whether the pattern matches, unless it gives up. `slots` must come empty.
    pub fn capture(&self, text: &str, slots: &mut [Slot]) -> Option<bool> {
        if self.needs_ascii && !text.is_ascii() {
            return None;
        }
        let mut allowance = ALLOWANCE + ALLOWANCE_PER_BYTE * text.len();
        let (mut retries, mut start) = (Retries::new(), 0);
        while start <= text.len() {
            if self.may_start(0, text.as_bytes(), start)
                && self.run(text, start, slots, &mut retries, &mut allowance)?
            {
                return Some(true);
            }
            if self.is_anchored {
                let line = &text.as_bytes()[start..];
                start += memchr::memchr(b'\n', line).unwrap_or(line.len());
            }
            start += 1;
        }
        Some(false)
    }

    #[inline(always)]
    fn may_start(&self, step: usize, bytes: &[u8], at: usize) -> bool {
        bytes.get(at).is_none_or(|&byte| self.starts[step].has(byte))
    }

    fn run(
        &self,
        text: &str,
        start: usize,
        slots: &mut [Slot],
        retries: &mut Retries,
        allowance: &mut usize,
    ) -> Option<bool> {
        let (bytes, mut next, mut at) = (text.as_bytes(), 0, start);
        loop {
            let (step, before) = (next, at);
            next += 1;
            let fits = match self.steps[step] {
                Step::Literal(ref literal) => {
                    let same = literal.iter().zip(&bytes[at..]).take_while(|(a, b)| a == b);
                    at += same.count();
                    at - before == literal.len()
                }
                Step::One(ref class) => bytes.get(at).is_some_and(|&byte| {
                    at += (byte.leading_ones() as usize).max(1);
                    class.has(byte)
                }),
                Step::Greedy(ref class, stop) => {
                    let rest = &bytes[at..];
                    let found = match stop {
                        Some(stop) => memchr::memchr(stop, rest),
                        None => rest.iter().position(|&byte| !class.has(byte)),
                    };
                    at += found.unwrap_or(rest.len());
                    if at > before && class.overlaps(&self.starts[next]) {
                        retries.push(Retry::Shorten { step: next, start: before, end: at });
                    }
                    true
                }
                Step::Lazy(ref class) => {
                    while !self.may_start(next, bytes, at) && class.has(bytes[at]) {
                        at += 1;
                    }
                    if bytes.get(at).is_some_and(|&byte| class.has(byte)) {
                        retries.push(Retry::Resume { step, at: at + 1 });
                    }
                    true
                }
                Step::Fork(first, second) => {
                    next = if self.may_start(first, bytes, at) { first } else { second };
                    if next == first && self.may_start(second, bytes, at) {
                        retries.push(Retry::Resume { step: second, at });
                    }
                    true
                }
                // Every loop has a jump.
                Step::Jump(_) if retries.len() > MAX_RETRIES => return None,
                Step::Jump(target) => {
                    next = target;
                    true
                }
                Step::Save(slot) => {
                    retries.push(Retry::Restore { slot, to: slots[slot] });
                    slots[slot] = NonMaxUsize::new(at);
                    true
                }
                Step::Look(look) => holds(look, text, at),
                Step::Done => {
                    slots[..2].copy_from_slice(&[start, at].map(NonMaxUsize::new));
                    return Some(true);
                }
            };
            *allowance = allowance.checked_sub(1 + at - before)?;
            if !fits {
                let Some(choice) = self.back_up(bytes, slots, retries) else { return Some(false) };
                (next, at) = choice;
            }
        }
    }

    /// The latest choice that is left. Going back over a run was paid for on the way in.
    fn back_up(
        &self,
        bytes: &[u8],
        slots: &mut [Slot],
        retries: &mut Retries,
    ) -> Option<(usize, usize)> {
        loop {
            match retries.pop()? {
                Retry::Resume { step, at } => return Some((step, at)),
                Retry::Restore { slot, to } => slots[slot] = to,
                Retry::Shorten { step, start, end } => {
                    if let Some(end) = (start..end).rfind(|&at| self.starts[step].has(bytes[at])) {
                        retries.push(Retry::Shorten { step, start, end });
                        return Some((step, end));
                    }
                }
            }
        }
    }
}

fn holds(look: Look, text: &str, at: usize) -> bool {
    let is_word = |c: Option<char>| c.is_some_and(regex_syntax::is_word_character);
    match look {
        Look::Start => at == 0,
        Look::End => at == text.len(),
        Look::StartLF => at == 0 || text.as_bytes()[at - 1] == b'\n',
        Look::EndLF => text.as_bytes().get(at).is_none_or(|&byte| byte == b'\n'),
        _ => {
            let (before, after) = text.split_at(at);
            let is_edge = is_word(before.chars().next_back()) != is_word(after.chars().next());
            is_edge == (look == Look::WordUnicode)
        }
    }
}

impl Shortcut {
    fn compile(&mut self, pattern: &Hir) -> Option<()> {
        match pattern.kind() {
            HirKind::Empty => {}
            HirKind::Literal(literal) => self.steps.push(Step::Literal(literal.0.clone())),
            HirKind::Class(class) => {
                let class = self.bytes_of(class)?;
                self.steps.push(Step::One(class));
            }
            HirKind::Look(
                look @ (Look::Start
                | Look::End
                | Look::StartLF
                | Look::EndLF
                | Look::WordUnicode
                | Look::WordUnicodeNegate),
            ) => self.steps.push(Step::Look(*look)),
            HirKind::Look(_) => return None,
            HirKind::Capture(group) => {
                self.steps.push(Step::Save(group.index as usize * 2));
                self.compile(&group.sub)?;
                self.steps.push(Step::Save(group.index as usize * 2 + 1));
            }
            HirKind::Concat(parts) => parts.iter().try_for_each(|part| self.compile(part))?,
            HirKind::Alternation(choices) => {
                let (last, others) = choices.split_last()?;
                let mut exits = Vec::new();
                for choice in others {
                    let fork = self.reserve_step();
                    self.compile(choice)?;
                    exits.push(self.reserve_step());
                    self.steps[fork] = Step::Fork(fork + 1, self.steps.len());
                }
                self.compile(last)?;
                exits.into_iter().for_each(|exit| self.steps[exit] = Step::Jump(self.steps.len()));
            }
            HirKind::Repetition(repetition) => self.compile_repetition(repetition)?,
        }
        (self.steps.len() < MAX_STEPS).then_some(())
    }

    fn compile_repetition(
        &mut self,
        Repetition { min, max, greedy, sub }: &Repetition,
    ) -> Option<()> {
        (0..*min).try_for_each(|_| self.compile(sub))?;
        if let (None, HirKind::Class(class)) = (max, sub.kind()) {
            let class = self.bytes_of(class)?;
            let run =
                if *greedy { Step::Greedy(class, class.sole_gap()) } else { Step::Lazy(class) };
            self.steps.push(run);
            return Some(());
        }
        let mut forks = Vec::new();
        for _ in 0..max.map_or(1, |max| max - min) {
            forks.push(self.reserve_step());
            self.compile(sub)?;
        }
        if max.is_none() {
            self.steps.push(Step::Jump(forks[0]));
        }
        let end = self.steps.len();
        for fork in forks {
            self.steps[fork] =
                if *greedy { Step::Fork(fork + 1, end) } else { Step::Fork(end, fork + 1) };
        }
        Some(())
    }

    /// For a step whose target is not known yet.
    fn reserve_step(&mut self) -> usize {
        self.steps.push(Step::Done);
        self.steps.len() - 1
    }

    fn bytes_of(&mut self, class: &Class) -> Option<ByteSet> {
        let Class::Unicode(class) = class else { return None };
        let ranges = class.ranges();
        let last = ranges.last()?;
        let has_all_wide = last.start() <= '\u{80}' && last.end() == char::MAX;
        self.needs_ascii |= !has_all_wide && !last.end().is_ascii();
        Some(ByteSet::of(|byte| match char::from(byte) {
            c if c.is_ascii() => {
                ranges.iter().any(|range| (range.start()..=range.end()).contains(&c))
            }
            _ => has_all_wide,
        }))
    }

    fn find_starts(&mut self) {
        let character_starts = ByteSet::of(|byte| byte & 0xc0 != 0x80);
        let mut starts = vec![ByteSet::default(); self.steps.len()];
        let mut has_changed = true;
        // Loops lead backwards, so one pass is not enough.
        while std::mem::take(&mut has_changed) {
            for (position, step) in self.steps.iter().enumerate().rev() {
                let found = match *step {
                    Step::Literal(ref literal) => ByteSet::of(|byte| byte == literal[0]),
                    Step::One(class) => class,
                    Step::Greedy(class, _) | Step::Lazy(class) => class.or(&starts[position + 1]),
                    Step::Fork(first, second) => starts[first].or(&starts[second]),
                    Step::Jump(target) => starts[target],
                    Step::Look(Look::End) => ByteSet::default(),
                    Step::Look(Look::EndLF) => ByteSet::of(|byte| byte == b'\n'),
                    Step::Save(_) | Step::Look(_) => starts[position + 1],
                    Step::Done => character_starts,
                }
                .and(&character_starts);
                has_changed |= std::mem::replace(&mut starts[position], found) != found;
            }
        }
        self.starts = starts;
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct ByteSet([u64; 4]);

impl ByteSet {
    fn of(has: impl Fn(u8) -> bool) -> Self {
        let mut set = Self::default();
        for byte in (0..=u8::MAX).filter(|&byte| has(byte)) {
            set.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
        set
    }

    #[inline(always)]
    fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] >> (byte % 64) & 1 != 0
    }

    fn or(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] | other.0[word]))
    }

    #[inline(always)]
    fn and(&self, other: &Self) -> Self {
        Self(std::array::from_fn(|word| self.0[word] & other.0[word]))
    }

    #[inline(always)]
    fn overlaps(&self, other: &Self) -> bool {
        self.and(other) != Self::default()
    }

    /// The one byte that it lacks, if it has all others.
    fn sole_gap(&self) -> Option<u8> {
        let mut gaps = (0..=u8::MAX).filter(|&byte| !self.has(byte));
        gaps.next().filter(|_| gaps.next().is_none())
    }
}
