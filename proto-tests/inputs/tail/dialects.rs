//! The files in `recorded/tail/logs` give the tags, times and records that Fluentd and Fluent Bit gave.

use crate::inputs::recorded::{FLUENT_BIT, FLUENTD, Tool, compare};

#[test]
fn sources_give_what_fluentd_gives() {
    compare(&Tool { folder: "tail/fluentd", ..FLUENTD });
}

#[test]
fn inputs_give_what_fluent_bit_gives() {
    compare(&Tool { folder: "tail/fluent-bit", ..FLUENT_BIT });
}
