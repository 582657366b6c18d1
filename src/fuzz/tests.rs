use std::cell::Cell;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;

use super::CHECKS;
use crate::testing::seeded;

/// A seed with a few bytes overwritten, removed, or copied from elsewhere in it.
fn edited(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (0..4, any::<[Index; 2]>(), 1..12_usize, any::<u8>());
    (prop::sample::select(seeds), prop::collection::vec(edit, 1..4)).prop_map(|(seed, edits)| {
        let mut input = seed.clone();
        for (kind, [at, from], len, byte) in edits {
            let (at, from) = (at.index(input.len() + 1), &seed[from.index(seed.len())..]);
            let (removed, inserted) = match kind {
                0 => (1, &[byte][..]),
                1 => (1, &from[..1]),
                2 => (len, &[][..]),
                _ => (0, &from[..len.min(from.len())]),
            };
            input.splice(at..input.len().min(at + removed), inserted.iter().copied());
        }
        input
    })
}

#[test]
fn every_parser_accepts_its_seeds() {
    for check in CHECKS {
        for seed in (check.seeds)() {
            assert!((check.run)(&seed), "{}: {}", check.name, seed.escape_ascii());
        }
    }
}

#[test]
fn every_check_holds_for_edits_of_its_seeds() {
    let failures = CHECKS.iter().filter_map(|check| {
        let accepted = Cell::new(0);
        let outcome = TestRunner::new(seeded(500)).run(&edited((check.seeds)()), |input| {
            accepted.set(accepted.get() + u32::from((check.run)(&input)));
            Ok(())
        });
        // Most of a check is about what its parser accepts.
        let idle = (accepted.get() < 10).then(|| "hardly any edit was accepted".to_owned());
        let failure = outcome.err().map(|error| error.to_string()).or(idle)?;
        Some(format!("{}: {failure}", check.name))
    });
    assert_eq!(failures.collect::<Vec<_>>(), [""; 0]);
}
