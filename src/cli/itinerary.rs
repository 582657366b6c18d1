//! What `logweir check --tag` prints.

use std::io::{self, Write};

use crate::server::{Itinerary, Leg, Stop};

pub fn print(itinerary: &Itinerary) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for Leg { tag, route, inputs, has_detoured, stops } in &itinerary.legs {
        write!(out, "\n{tag} in route {route}")?;
        if !inputs.is_empty() {
            write!(out, ", from {}", inputs.join(", "))?;
        }
        if *has_detoured {
            write!(out, ", handed back by an output")?;
        }
        writeln!(out, ":")?;
        let place =
            |stop: &Stop| harmless(&format!("{}:{}", stop.span.file.display(), stop.span.line));
        let steps = stops.iter().map(|stop| stop.step.len()).max().unwrap_or_default();
        let places = stops.iter().map(|stop| place(stop).len()).max().unwrap_or_default();
        for stop in stops {
            // A step with many ways out gets a line for each.
            let separator = match stop.effects.len() {
                ..4 => "; ",
                _ => "\n      ",
            };
            let effects: Vec<_> = stop.effects.iter().map(|effect| harmless(effect)).collect();
            let effects = effects.join(separator);
            writeln!(out, "  {:steps$}  {:places$}  {effects}", stop.step, place(stop))?;
        }
    }
    if itinerary.is_cut_short {
        writeln!(out, "\nthere are too many ways to follow, so these lists are incomplete")?;
    }
    let outputs: Vec<_> = itinerary.outputs.iter().map(String::as_str).collect();
    let outputs = if outputs.is_empty() { "none".to_owned() } else { outputs.join(", ") };
    writeln!(out, "\noutputs that it can reach: {outputs}")?;
    out.flush()
}

/// Escapes control characters alone, so that a regular expression reads as it was written.
fn harmless(text: &str) -> String {
    let shown = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
    text.chars().map(shown).collect()
}
