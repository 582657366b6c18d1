//! What must hold for any input to the parsers that we wrote, besides that none panics.
//!
//! `make fuzz` runs these checks under libFuzzer, and `make test` on seeded edits of their seeds.

mod arrow;
mod certificate;
mod chunk;
mod config;
mod expression;
mod fluentd_chunk;
mod forward;
mod kubernetes;
mod lines;
mod lua;
mod otlp;
mod patterns;
mod proxy;
mod records;
mod tail;
#[cfg(test)]
mod tests;
mod text_inputs;
mod values;

pub struct Check {
    pub name: &'static str,
    /// Panics on a fault, and tells whether the parser accepted the input.
    pub run: fn(&[u8]) -> bool,
    /// Inputs that the parser accepts, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
}

pub static CHECKS: &[Check] = &[
    values::MESSAGE_PACK,
    values::JSON,
    forward::STREAM,
    otlp::PROTOBUF,
    otlp::JSON,
    text_inputs::SYSLOG,
    text_inputs::HTTP,
    tail::FILE,
    tail::DATABASE,
    proxy::HEADER,
    certificate::PARTS,
    patterns::TAG_PATTERN,
    patterns::FIELD_PATH,
    patterns::TEMPLATE,
    patterns::REGEX,
    kubernetes::FILE_NAME,
    lines::LINE,
    expression::RUBY,
    lua::ANALYSIS,
    config::YAML,
    config::FLUENTD,
    arrow::VALUES,
    arrow::FOOTER,
    chunk::PAYLOAD,
    fluentd_chunk::FILES,
];

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}
