//! Parsers that are state machines.

use schemars::JsonSchema;
use serde::Deserialize;

use super::parser::{Step, Verdict};
use crate::event::Regex;
use crate::settings::{Result, Spanned, suggestion};

const START: &str = "start";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "MultilineRule")]
pub struct RuleSettings {
    /// The states in which the rule applies.
    from: Spanned<Vec<String>>,
    /// The lines that it takes.
    pattern: Regex,
    /// The next state. Reaching `start`, or a state that shares a rule with it, completes the
    /// record.
    to: Spanned<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct State(usize);

impl State {
    /// Also that of a lane that has nothing to remember.
    pub const START: Self = Self(0);
}

pub struct Machine {
    rules: Vec<(Regex, State)>,
    /// The rules that begin a record, in any state.
    starts: Vec<usize>,
    states: Vec<Choices>,
}

#[derive(Default)]
struct Choices {
    /// The rules that add a line in this state.
    rules: Vec<usize>,
    /// Whether a rule from it begins a record, so that the one before is complete.
    is_final: bool,
}

impl Machine {
    pub fn from_settings(settings: Spanned<Vec<RuleSettings>>) -> Result<Self> {
        let rules = settings.value;
        let sources: Vec<_> = rules.iter().flat_map(|rule| &rule.from.value).collect();
        if !sources.iter().any(|source| *source == START) {
            return Err(settings.span.error("no rule is from the state `start`"));
        }
        for RuleSettings { from, to, .. } in &rules {
            if !sources.contains(&&to.value) {
                let hint = suggestion(&to.value, &sources);
                return Err(to
                    .span
                    .error(format!("no rule is from the state {:?}; {hint}", to.value)));
            }
            let is_reached =
                |state: &String| state == START || rules.iter().any(|rule| rule.to.value == *state);
            if let Some(state) = from.value.iter().find(|state| !is_reached(state)) {
                return Err(from.span.error(format!("no rule leads to the state {state:?}")));
            }
            if from.value.is_empty() {
                return Err(from.span.error("expected at least one state"));
            }
        }
        Ok(Self::new(rules.iter().map(|rule| {
            let from = rule.from.value.iter().map(String::as_str).collect();
            (from, rule.pattern.clone(), rule.to.value.as_str())
        })))
    }

    /// From the states that each rule applies in, its pattern, and the state that it leads to.
    pub fn new<'n>(rules: impl Iterator<Item = (Vec<&'n str>, Regex, &'n str)>) -> Self {
        let mut machine =
            Self { rules: Vec::new(), starts: Vec::new(), states: vec![Choices::default()] };
        let mut names = vec![START];
        let mut state_named = |name, states: &mut Vec<Choices>| {
            names.iter().position(|known| *known == name).unwrap_or_else(|| {
                names.push(name);
                states.push(Choices::default());
                states.len() - 1
            })
        };
        for (number, (from, pattern, to)) in rules.enumerate() {
            let begins = from.contains(&START);
            machine.starts.extend(begins.then_some(number));
            machine.rules.push((pattern, State(state_named(to, &mut machine.states))));
            for name in from {
                let state = state_named(name, &mut machine.states);
                let choices = &mut machine.states[state];
                choices.is_final |= begins;
                choices.rules.extend((!begins).then_some(number));
            }
        }
        machine
    }

    pub fn step(&self, text: &str, state: State) -> Verdict {
        for (rules, begins) in [(&self.states[state.0].rules, false), (&self.starts, true)] {
            for (pattern, state) in rules.iter().map(|&rule| &self.rules[rule]) {
                if pattern.is_match(text)? {
                    return Ok(Some(Step {
                        begins,
                        ends: self.states[state.0].is_final,
                        state: *state,
                    }));
                }
            }
        }
        Ok(None)
    }
}
