use std::io;

use serde::{Deserialize, Serialize};

use crate::buffer::{DeadLetter, Parcel};
use crate::route::TagPattern;

/// Which records are meant. What is left out matches all; only dead letters have a place and a reason.
#[derive(Debug, Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Selection {
    /// Only tags that match this pattern
    #[arg(long, value_name = "PATTERN")]
    pub tag: Option<String>,
    /// Only those of this input, step or output
    #[arg(long, value_name = "NAME")]
    pub at: Option<String>,
    /// Only those with this reason
    #[arg(long)]
    pub reason: Option<String>,
}

impl Selection {
    pub fn compile(&self) -> io::Result<impl Fn(&Parcel) -> bool + Clone + use<>> {
        let pattern =
            self.tag.as_deref().map(TagPattern::new).transpose().map_err(io::Error::other)?;
        let (at, reason) = (self.at.clone(), self.reason.clone());
        Ok(move |parcel: &Parcel| {
            let fits = |letter: DeadLetter| {
                at.as_ref().is_none_or(|at| *at == letter.at)
                    && reason.as_ref().is_none_or(|reason| *reason == letter.reason)
            };
            pattern.as_ref().is_none_or(|pattern| pattern.matches(&parcel.batch.tag) == Ok(true))
                && ((at.is_none() && reason.is_none()) || DeadLetter::of(parcel).is_some_and(fits))
        })
    }
}
