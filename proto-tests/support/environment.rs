//! The services, clients and peers that the environment provides.

use std::io::Write;

/// One of the variables that `make test` sets. Without it the test is skipped, except under CI.
pub fn service(variable: &str) -> Option<String> {
    let is_ci = variable_value("CI").is_some_and(|ci| ci == "true");
    assert!(variable_value(variable).is_some() || !is_ci, "{variable} must be set under CI");
    peer(variable)
}

/// A program that is optional everywhere.
pub fn peer(variable: &str) -> Option<String> {
    let value = variable_value(variable);
    if value.is_none() {
        report(&format!("skipped, because {variable} is not set"));
    }
    value
}

pub fn variable_value(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

/// Unlike `eprintln!`, this is shown for a test that passes.
pub fn report(message: &str) {
    let line = format!("{}: {message}\n", std::thread::current().name().unwrap_or_default());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
