//! The cutting of a file into records, and the reading of Fluent Bit's positions.

use std::sync::LazyLock;

use super::{Check, texts};
use crate::event::Regex;
use crate::input::tail::cut::{Kind, Rules, Sequel};
use crate::input::tail::sqlite;

pub const FILE: Check = Check {
    name: "tail",
    run: |bytes| {
        static ALL: LazyLock<[Rules; 2]> = LazyLock::new(|| {
            [None, Regex::new("^S").ok()].map(|record_start| Rules { limit: 64, record_start })
        });
        ALL.iter().all(|rules| {
            let Some((kind, len)) = rules.cut(bytes, false, Sequel::Unknown) else {
                assert!(bytes.len() <= rules.limit + 1, "it waits for more than the limit");
                return false;
            };
            assert!((1..=bytes.len()).contains(&len));
            if kind == Kind::Records {
                // A cut falls where a record ends, so it changes none.
                let records = Vec::from_iter(rules.records(&bytes[..len]));
                assert_eq!(records.concat(), bytes[..len]);
                let whole = records.len() - 1;
                assert!(rules.records(bytes).take(whole).eq(records[..whole].iter().copied()));
                assert!(records.iter().all(|record| record.ends_with(b"\n")));
            }
            true
        })
    },
    seeds: || texts(&["a\r\nS b\n c\n\nS d\n e", "\0\0a\n", "\u{feff}S\nS\n"]),
};

pub const DATABASE: Check = Check {
    name: "sqlite",
    run: |bytes| sqlite::rows::<4>(bytes, bytes, "in_tail_files").is_some(),
    seeds: || vec![include_bytes!("../input/tail/sqlite/sample.db").to_vec()],
};
