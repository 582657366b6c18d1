//! logweir with one more stage, `level`, which gives access logs a level by their HTTP status.

use std::process::ExitCode;

use logweir::{
    Batch, Counter, Draft, Emitter, Failure, FieldPath, Registry, Stage, StageContext,
    StageFactory, Token,
};

/// Sets a level by the HTTP status, and drops the records of 1xx answers.
#[derive(Clone, serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Settings {
    /// The field with the status, as a number.
    from: FieldPath,
    /// The field for `info`, `warn` or `error`.
    into: FieldPath,
}

#[derive(Clone)]
struct Level {
    settings: Settings,
    errors: Counter,
}

fn build(settings: Settings, context: &StageContext<'_>) -> logweir::Result<Level> {
    let labels = [("step", context.name)];
    let errors = context.metrics.counter("level_errors_total", "Answers of 5xx.", &labels);
    Ok(Level { settings, errors })
}

impl StageFactory for Level {
    fn instantiate(&self) -> logweir::Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }
}

impl Stage for Level {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        let (Settings { from, into }, mut draft) = (&self.settings, Draft::default());
        for record in batch.records() {
            let level = match from.find(record.body()).map(|status| status.token()) {
                Some(Token::Uint(100..200)) => {
                    out.discard(record.entry, "informational");
                    continue;
                }
                Some(Token::Uint(200..400)) => "info",
                Some(Token::Uint(400..500)) => "warn",
                Some(Token::Uint(500..600)) => {
                    self.errors.inc();
                    "error"
                }
                _ => {
                    out.fail(record, Failure::new("no_status", "the field is no HTTP status"));
                    continue;
                }
            };
            match out.edit(record, &mut draft, |draft| draft.set_text(into, level)) {
                Ok(entry) => out.pass(entry),
                Err(error) => out.fail(record, Failure::new("edit", error)),
            }
        }
    }
}

logweir::allocator!();

fn main() -> ExitCode {
    logweir::main(&Registry::built_in().stage("level", build))
}
