//! Judges a run by what OpenSearch holds, document by document.

use std::fmt;

use serde_json::{Value, json};

use super::{indices, records};
use crate::support::opensearch::OpenSearch;

#[derive(Default)]
pub struct Verdict {
    lost: Vec<u64>,
    duplicated: Vec<u64>,
    /// Documents that differ from the expected one, are in another index, or were never sent.
    wrong: u64,
    first_wrong: Option<Value>,
}

impl Verdict {
    /// The numbers below `sent` must each be there once.
    pub fn reach(cluster: &OpenSearch, sent: u64) -> Self {
        let (mut verdict, mut found) = (Self::default(), vec![0_u8; sent as usize]);
        cluster.for_each_hit(|mut hit| {
            // All that tells a record that came by OTLP from the others.
            if hit["_source"]["otel"] == json!({}) {
                hit["_source"].as_object_mut().unwrap().remove("otel");
            }
            let n = hit["_source"]["n"].as_u64().filter(|&n| n < sent);
            if let Some(n) = n {
                found[n as usize] = found[n as usize].saturating_add(1);
            }
            let is_right = n.is_some_and(|n| {
                hit["_source"] == records::document(n)
                    && hit["_index"] == indices::name(cluster, records::namespace(n))
            });
            if !is_right {
                verdict.wrong += 1;
                verdict.first_wrong.get_or_insert(hit);
            }
        });
        verdict.lost = (0..sent).filter(|&n| found[n as usize] == 0).collect();
        verdict.duplicated = (0..sent).filter(|&n| found[n as usize] > 1).collect();
        verdict
    }

    pub fn is_clean(&self) -> bool {
        self.lost.is_empty() && self.duplicated.is_empty() && self.wrong == 0
    }

    pub fn examples(&self) -> String {
        let [lost, duplicated] =
            [&self.lost, &self.duplicated].map(|numbers| &numbers[..numbers.len().min(10)]);
        let wrong = self.first_wrong.as_ref().map_or("none".into(), Value::to_string);
        format!("first lost {lost:?}, first duplicated {duplicated:?}, first wrong {wrong}")
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (lost, duplicated) = (self.lost.len(), self.duplicated.len());
        write!(f, "lost={lost} duplicated={duplicated} wrong={}", self.wrong)
    }
}

#[test]
fn a_loss_and_a_duplicate_are_found_although_the_total_is_right() {
    let Some(cluster) = OpenSearch::find() else { return };
    let index = indices::name(&cluster, records::namespace(0));
    let put = |id: u64, document| cluster.call("PUT", &format!("{index}/_doc/{id}"), document);
    for n in 0..3 {
        put(n, records::document(n));
    }
    assert!(Verdict::reach(&cluster, 3).is_clean());

    put(1, records::document(2));
    let verdict = Verdict::reach(&cluster, 3);
    assert!(!verdict.is_clean());
    assert_eq!((verdict.lost, verdict.duplicated, verdict.wrong), (vec![1], vec![2], 0));

    // As if Lua had been skipped.
    put(1, records::record(1));
    let verdict = Verdict::reach(&cluster, 3);
    assert!(!verdict.is_clean());
    assert_eq!(verdict.to_string(), "lost=0 duplicated=0 wrong=1");
}
