//! `ruby.tsv` has expressions, and what Ruby 3.1 made of them. To record it again, run
//! `ruby record.rb ruby.tsv` with `TZ` as below. `RUBY` names a Ruby 3.1, and adds a comparison of
//! every method on sample values.

use std::process::Command;

use super::*;
use crate::event::Batch;
use crate::event::msgpack::{Value, write};
use crate::testing::{batch, batch_of, text};

const ZONE: &str = "CET-1CEST,M3.5.0,M10.5.0/3";

fn sample() -> Batch {
    batch("kube.var.log.app", &[include_str!("record.json")])
}

/// The value as `show` gives it, for each record.
fn outcomes(
    source: &str,
    records: &Batch,
    show: impl for<'a> Fn(&Machine<'a>, Val<'a>) -> Outcome<String>,
) -> Result<Vec<Outcome<String>>, String> {
    let mut compiler = Compiler::default();
    let (code, mut evaluator) = (compiler.code(source)?, compiler.evaluator());
    let outcome = |record| {
        let m = evaluator.machine(record)?;
        show(&m, m.value(&code)?)
    };
    Ok(records.records().map(outcome).collect())
}

fn inspected<'a>(m: &Machine<'a>, value: Val<'a>) -> Outcome<String> {
    Ok(String::from_utf8_lossy(m.inspect(value)?).into_owned())
}

fn packed<'a>(m: &Machine<'a>, value: Val<'a>) -> Outcome<String> {
    let mut out = Vec::new();
    m.pack(value, &mut out).map(|()| text(Value::trusted(&out)))
}

/// The lines whose outcome is not Ruby's. The second record meets what the first has kept.
fn differences(table: &str, may_refuse: bool) -> Vec<String> {
    let mut records = sample();
    records.entries.push(records.entries[0]);
    let differs = |line: &str| {
        let (source, expected) = line.split_once('\t').unwrap();
        let outcomes = match outcomes(source, &records, inspected) {
            Ok(outcomes) => outcomes,
            Err(refusal) => return (!may_refuse).then_some(refusal),
        };
        outcomes.into_iter().find_map(|outcome| {
            let actual = match outcome.map_err(|fault| *fault) {
                Ok(value) => value,
                // Ruby has several classes for a wrong argument.
                Err(Fault::Raised { .. }) if may_refuse && expected.starts_with('!') => {
                    return None;
                }
                Err(Fault::Raised { class, .. }) => format!("! {class}"),
                Err(_) if may_refuse => return None,
                Err(fault) => fault.to_string(),
            };
            (actual != expected).then(|| format!("{source}\n  ruby: {expected}\n  here: {actual}"))
        })
    };
    table.lines().filter_map(differs).collect()
}

#[test]
fn expressions_give_what_ruby_gave() {
    // The zone is read once, so it takes another process to set it.
    if !std::env::var("TZ").is_ok_and(|zone| zone == ZONE) {
        let mut again = Command::new(std::env::current_exe().unwrap());
        let output = again.arg("expressions_give_what_ruby_gave").env("TZ", ZONE).output().unwrap();
        let report = String::from_utf8_lossy(&output.stdout);
        return assert!(report.contains("ok. 1 passed"), "{report}");
    }
    let mut wrong = differences(include_str!("ruby.tsv"), false);
    if let Some(ruby) = std::env::var_os("RUBY") {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/src/expression/tests/record.rb");
        let output = Command::new(ruby).args(["-Eutf-8", script, "--all"]).output().unwrap();
        assert!(output.status.success());
        wrong.extend(differences(&String::from_utf8_lossy(&output.stdout), true));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn what_is_not_supported_is_refused_at_load_with_its_source() {
    let (nested, chained) = ("(".repeat(5000), "1".to_owned() + &" + 1".repeat(5000));
    for (source, cause) in [
        ("`id`", "cannot come here"),
        ("system('id')", "`system` is unknown"),
        ("message", "record[\"message\"]"),
        ("File.read('/etc/passwd')", "`File.read` is not"),
        ("record.send(:clear)", "`send` is not"),
        ("require 'net/http'", "net/http"),
        ("while true do end", "cannot come here"),
        ("@count += 1", "from one record to the next"),
        ("$count", "a global variable"),
        ("tag_parts.shift", "changing the tag"),
        ("record.map", "without a block"),
        ("record.keys(1)", "with 1 arguments"),
        ("time.strftime('%10B')", "`%10B`"),
        ("time.strftime(record['f'])", "computed format"),
        ("'a' =~ /#{tag}/o", "the flag `o`"),
        ("record.fetch(*[1])", "with `*`"),
        ("'a' =~ /(/", "not a regular expression"),
        ("'a'.force_encoding('Shift_JIS')", "other than UTF-8"),
        ("'%e' % 1", "the format"),
        ("record['a'", "`]` is missing"),
        (&nested, "levels deep"),
        (&chained, "inside each other"),
    ] {
        let refusal = Compiler::default().code(source).unwrap_err();
        let has_all = [source, cause, "`lua` stage"].iter().all(|part| refusal.contains(part));
        assert!(has_all, "{refusal}");
    }
}

#[test]
fn limits_and_gaps_cannot_be_rescued() {
    for (source, cause) in [
        ("'x' * 10**12", "bytes"),
        ("s = 'x'; 99.times { s += s }", "bytes"),
        ("''.ljust(10**12)", "bytes"),
        ("a = []; a[10**12] = 1", "bytes"),
        ("(1..10**12).to_a", "bytes"),
        ("('x' * 9000).gsub('x', 'y' * 9000)", "bytes"),
        ("a = [1]; 60.times { a = [a, a] }; a", "the expressions"),
        ("(10**12).times { }", "steps"),
        ("record['me'] = record", "levels deep"),
        ("record['me'] = record; record.to_json", "levels deep"),
        ("a = record['list']; 99.times { a = [a] }; a", "levels deep"),
        ("99.times { |n| /#{n}/ }", "computed patterns"),
        ("/#{'a' * 9000}/.match?('a')", "4096 bytes"),
        ("10**50", "128 bits"),
        ("2**64", "64 bits"),
        ("Time.parse('the 3rd of May')", "a time in the form"),
    ] {
        let outcome =
            outcomes(&format!("({source}) rescue 0"), &sample(), packed).unwrap().remove(0);
        assert!(
            outcome.as_ref().is_err_and(|it| it.to_string().contains(cause)),
            "{source}: {outcome:?}"
        );
    }
}

#[test]
fn any_number_of_records_can_compute_patterns_of_their_own() {
    let bodies: Vec<_> = (0..100).map(|n| format!(r#"{{"a":"{n}.","b":"{n}x{n}."}}"#)).collect();
    let records = batch("a", &bodies.iter().map(String::as_str).collect::<Vec<_>>());
    let source = "record['b'].sub(/#{Regexp.escape(record['a'])}/, '')";
    for (n, outcome) in outcomes(source, &records, inspected).unwrap().into_iter().enumerate() {
        assert_eq!(outcome.unwrap(), format!("\"{n}x\""));
    }
}

#[test]
fn the_highest_tree_fits_a_small_stack() {
    let source = "[1].map { |x| ".repeat(19) + "x" + &" }".repeat(19) + &".dup".repeat(35);
    let evaluate = move || outcomes(&source, &sample(), packed).unwrap().remove(0).unwrap();
    let thread = std::thread::Builder::new().stack_size(1 << 20).spawn(evaluate).unwrap();
    assert_eq!(thread.join().unwrap(), "[".repeat(19) + "1" + &"]".repeat(19));
}

#[test]
fn a_wide_record_takes_steps_in_proportion() {
    let mut body = Vec::new();
    write::map(&mut body, 50_000);
    for number in 0..50_000 {
        write::str(&mut body, format!("some.key.{number}"));
        write::uint(&mut body, number);
    }
    let source = "record.transform_keys { |key| key.tr('.', '_') }['some_key_49999']";
    let outcome = outcomes(source, &batch_of("a", &[body]), packed).unwrap().remove(0);
    assert_eq!(outcome.unwrap(), "49999");
}

proptest::proptest! {
    #![proptest_config(crate::testing::seeded(200))]

    #[test]
    fn reading_a_record_changes_no_byte(body in crate::testing::any_record()) {
        let records = batch_of("a", std::slice::from_ref(&body));
        let same_bytes = |m: &Machine<'_>, _: Val<'_>| {
            assert!(Val::Hash(m.record).unchanged().is_some_and(|it| it.value.encoded() == body));
            Ok(String::new())
        };
        outcomes("record.values.flatten; record.dig('a', 'b') rescue 0", &records, same_bytes).unwrap();
    }
}
