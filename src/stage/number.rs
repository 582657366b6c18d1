//! The number in a field, for comparing and for metrics.

use super::edit::numbers::leading_float;
use crate::event::msgpack::Token;

/// Text gives the number that it starts with, as in `12.5ms`.
pub fn number(token: Token<'_>) -> Option<f64> {
    match token {
        Token::Uint(number) => Some(number as f64),
        Token::Int(number) => Some(number as f64),
        Token::F32(number) => Some(number.into()),
        Token::F64(number) => Some(number),
        other => leading_float(other.bytes()?).map(|(value, _)| value),
    }
}
