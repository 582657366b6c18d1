//! Sends records to routes by what they hold. Each case that fits gets the record.

use std::sync::Arc;

use serde::Deserialize;

use super::condition::Conditions;
use super::{Emitter, Failure, Resume, Stage, StageContext, StageFactory, To};
use crate::event::{Batch, Entry, Tag};
use crate::settings::{Error, Result, Spanned};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Case {
    #[serde(rename = "if")]
    conditions: Conditions,
    route: Spanned<String>,
    tag: Option<Spanned<String>>,
}

#[derive(Clone)]
pub struct Branch(Arc<[Case]>);

pub fn build(cases: Vec<Case>, _: &StageContext<'_>) -> Result<Branch> {
    if cases.is_empty() {
        return Err(Error::new("branch needs at least one case"));
    }
    for tag in cases.iter().filter_map(|case| case.tag.as_ref()) {
        Tag::new(&tag.value).map_err(|error| tag.span.error(error))?;
    }
    Ok(Branch(cases.into()))
}

impl StageFactory for Branch {
    fn instantiate(&self) -> Result<Box<dyn Stage>> {
        Ok(Box::new(self.clone()))
    }

    fn retags(&self) -> bool {
        true
    }

    fn routes(&self) -> Vec<Spanned<String>> {
        self.0.iter().map(|case| case.route.clone()).collect()
    }
}

impl Stage for Branch {
    fn process(&mut self, batch: &Batch, out: &mut Emitter<'_>) {
        const CHECKED: &str = "the tag was checked when the stage was built";
        let mut judges: Vec<_> = self.0.iter().map(|case| case.conditions.all()).collect();
        let way = |case: usize| {
            let tag = self.0[case].tag.as_ref().map_or(&*batch.tag, |tag| &tag.value);
            To::Tag(tag, Resume::Route(case))
        };
        let mut fitting = Vec::new();
        for record in batch.records() {
            fitting.clear();
            let judged = judges.iter_mut().enumerate().try_for_each(|(case, judge)| {
                fitting.extend(judge.holds(record)?.then_some(case));
                Ok::<_, Failure>(())
            });
            let entry = *record.entry;
            match (judged, fitting.split_first()) {
                (Err(failure), _) => out.fail(record, failure),
                (_, None) => out.pass(entry),
                (_, Some((&first, others))) => {
                    out.send(entry, way(first)).expect(CHECKED);
                    for &case in others {
                        let id = out.derive_id(entry.id, case, &[]);
                        out.create(Entry { id, ..entry }, way(case)).expect(CHECKED);
                    }
                }
            }
        }
    }
}
