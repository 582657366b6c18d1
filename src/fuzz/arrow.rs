//! The columns of `arrow_file`, the values for them, and the footer of a file that is there.

use super::Check;
use crate::event::msgpack::Token;
use crate::output::arrow::footer::{self, Footer};
use crate::output::arrow::{schema, values};

/// The input is `schema_defs`, a newline, and a text for each column.
pub const VALUES: Check = Check {
    name: "arrow_values",
    run: |bytes| {
        let text = crate::event::lossy(bytes);
        let (columns, value) = text.split_once('\n').unwrap_or((&text, ""));
        let Ok(columns) = schema::parse(columns) else { return false };
        let mut converter = values::Converter::default();
        for schema::Column { kind, .. } in columns {
            let mut out = Vec::new();
            if converter.scalar(&kind, Token::Str(value.as_bytes()), &mut out).is_ok() {
                assert!(kind.primitive_width().is_none_or(|width| width == out.len()));
            }
        }
        true
    },
    seeds: || {
        super::texts(&[
            "a=Decimal(10,2);stat_enabled,b=Int8,c=Float16\n-1.50e1",
            "a=Timestamp[ns],b=Time[ms],c=Date\n2024-02-29 01:02:03.4 +09:00",
            "a=Ipaddr6,b=Utf8,c=Bool\n::1",
        ])
    },
};

pub const FOOTER: Check = Check {
    name: "arrow_footer",
    run: |bytes| Footer::parse(bytes).is_ok(),
    seeds: || {
        let columns = schema::parse("a=Decimal,b=Timestamp,c=Ipaddr4").expect("a constant");
        let file = footer::blank_file(schema::for_new_file(&columns));
        let (rest, end) = file.split_at(file.len() - 10);
        let length = u32::from_le_bytes(*end.first_chunk().expect("ten bytes")) as usize;
        vec![rest[rest.len() - length..].to_vec()]
    },
};
