//! Gives libFuzzer the check of `logweir::fuzz` that `FUZZ_CHECK` names, and first writes its seeds
//! to the folder `FUZZ_CORPUS`. Without a name it lists them. One program serves all the checks,
//! because each would link the whole library.

#![no_main]

use std::env;
use std::path::Path;
use std::sync::LazyLock;

use logweir::fuzz::{CHECKS, Check};

static CHOSEN: LazyLock<&Check> = LazyLock::new(|| {
    let Ok(name) = env::var("FUZZ_CHECK") else {
        CHECKS.iter().for_each(|check| println!("{}", check.name));
        std::process::exit(0);
    };
    CHECKS.iter().find(|check| check.name == name).expect("FUZZ_CHECK names a check")
});

fn write_seeds(check: &Check) {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in (check.seeds)().iter().enumerate() {
        let path = Path::new(&corpus).join(format!("seed-{number}"));
        std::fs::write(path, seed).expect("FUZZ_CORPUS is a folder to write to");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(&CHOSEN), |input: &[u8]| {
    (CHOSEN.run)(input);
});
