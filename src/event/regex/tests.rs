use proptest::prelude::*;

use super::*;
use crate::testing::seeded;

#[test]
fn patterns_mean_what_they_mean_in_ruby() {
    for (pattern, text, expected) in [
        (r"^b$", "a\nb\nc", true),
        (r"\Ab", "a\nb", false),
        (r"^$", "a\n", false),
        (r"\n^", "a\n", false),
        (r"^b|\z", "a\n", true),
        (r"^(a+)+$|\bx", &format!("{}b", "a".repeat(5000)), false),
        (r"^(a+)+$", &format!("{}b", "a".repeat(5000)), false),
        (r"a.b", "a\nb", false),
        (r"/a.b/m", "a\nb", true),
        (r"(?m)a.b", "a\nb", true),
        (r"/ERROR/i", "error", true),
        (r"/var/log", "/var/log/x", true),
        (r"^\d$", "٣", false),
        (r"^[\w-]+$", "a-b_1", true),
        (r"^[^\s]+$", "a\u{a0}b", true),
        (r"^\h+$", "0aF", true),
        (r"^{.*}$", "{\"a\":1}", true),
        (r"^*health$*", "GET /healthz", true),
        (r"^+health", "GET /health", false),
        (r"^(?!kube-)", "kube-system", false),
        (r"a\Z", "a\n", true),
        (r"a\Z", "a\n\n", false),
        (r"^[[:alpha:]]+[[:^alpha:]]$", "zoë1", true),
        (r"^[]a]+\y$", "]ay", true),
        (r"^[+--~~]+$", ",~", true),
    ] {
        let regex = Regex::new(pattern).unwrap();
        assert_eq!(regex.is_match(text), Ok(expected), "{pattern} on {text:?}");
        assert_eq!(regex.captures(text).unwrap().is_some(), expected, "{pattern} on {text:?}");
    }
}

#[test]
fn names_may_repeat_and_hold_any_sign() {
    let regex = Regex::new(r"(?<a.b>x)(y)|(?<@t>z)(?<a.b>w)").unwrap();
    let names: Vec<_> = regex.group_names().collect();
    assert_eq!(names, [None, Some("a.b"), Some("@t"), Some("a.b")]);
    let groups = regex.captures("-zw").unwrap().unwrap();
    let found = [0, 1, 2, 3, 4].map(|group| groups.get(group));
    assert_eq!(found, [Some("zw"), None, Some("z"), Some("w"), None]);
}

#[test]
fn endless_backtracking_is_an_error() {
    let regex = Regex::new(r"^(?<a>(?:a+(?!c))+)+\k<a>b").unwrap();
    assert!(regex.captures(&"a".repeat(200)).is_err());
}

fn visited<'t>(pattern: &str, text: &'t str) -> Result<Vec<&'t str>, String> {
    let mut parts = Vec::new();
    Regex::new(pattern).unwrap().for_each_match(text, |range| parts.push(&text[range]))?;
    Ok(parts)
}

#[test]
fn a_whole_match_is_visited_unless_it_has_secret_groups() {
    for (pattern, text, expected) in [
        (r"(password|token)=(\S+)", "token=a password=b", &["token=a", "password=b"][..]),
        (r"(?<key>pin)=(?<secret>\d+)", "pin=1 pin=2", &["1", "2"]),
        (r"(?<secret>\w+):(?<secret>\w+)@", "//ann:pw@host", &["ann", "pw"]),
        (r"pin=(?<secret>\d+)|key-\w+", "pin=1 key-a pin=2", &["1", "key-a", "2"]),
        (r"(?<!x)pin=(?<secret>\d+)|key-\w+", "pin=1 xpin=3 key-a", &["1", "key-a"]),
        (r"a\n^|a", "a\na\n", &["a\n", "a"]),
        (r"\d*", "é1", &["", "1", ""]),
    ] {
        assert_eq!(visited(pattern, text).unwrap(), expected, "{pattern}");
    }
}

#[test]
fn scanning_a_text_again_and_again_spends_the_budget() {
    let text = "123 ".repeat(100_000) + "\nerror\ndb";
    let spent = String::from(budget::Spent);
    // The second makes one attempt, and takes no step back.
    for pattern in [r"(?=.*error)(?=.*db)", r"\A(?:(?=.*\d ?$).)*x"] {
        let regex = Regex::new(pattern).unwrap();
        assert_eq!(regex.is_match(&text), Err(spent.clone()), "{pattern}");
        assert_eq!(regex.is_match("db error"), Ok(pattern.contains("db")), "{pattern}");
    }
    assert_eq!(visited(r"\d{3}(?:.*@corp)?", &text), Err(spent));
}

#[test]
fn a_long_harmless_text_is_within_the_budget() {
    let text = "hello world ".repeat(200_000) + "password=x all done\n";
    assert_eq!(visited(r"(?<=password=)\S+", &text).unwrap(), ["x"]);
    assert_eq!(visited("world", &text).unwrap().len(), 200_000);
    for pattern in [r"(^|\s)\w+ done\s*", r"\s\w+ done\s*(^|$)"] {
        let regex = Regex::new(pattern).unwrap();
        assert_eq!(regex.is_match(&text), Ok(true));
        assert_eq!(regex.captures(&text).unwrap().unwrap().get(0), Some(" all done\n"));
    }
}

fn any_pattern() -> impl Strategy<Value = String> {
    let atom = prop::sample::select(
        &[
            "a",
            "b",
            "ab",
            "é",
            " ",
            ".",
            "[^a]",
            "[^ ]",
            "[ab]",
            r"\S",
            r"\w",
            "[aé]",
            "(?m:.)",
            r"(?:\b|b)",
            r"(?:\Ba)",
            "(?:^a)",
            "(?:b$)",
            r"(?:\A.)",
            r"(?:.\z)",
            r"\n",
            "(?:$|a)",
        ][..],
    );
    let times =
        || prop::sample::select(&["", "", "*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}"][..]);
    let piece = (atom, times()).prop_map(|(atom, times)| format!("{atom}{times}"));
    let body = piece.prop_recursive(3, 12, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 2..5).prop_map(|parts| parts.concat()),
            (inner.clone(), inner.clone()).prop_map(|(a, b)| format!("({a}|{b})")),
            (inner, times()).prop_map(|(inner, times)| format!("({inner}){times}")),
        ]
    });
    (prop::sample::select(&["", "^", r"\A"][..]), body)
        .prop_map(|(start, body)| format!("{start}{body}"))
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn a_text_with_a_match_has_the_needed_parts(
        parts in prop::collection::vec((any_pattern(), "|\\?[=!:>]|\\?i:"), 1..4),
        texts in prop::collection::vec("[aAab é\n]{0,12}", 12),
    ) {
        let pattern: String = parts.iter().map(|(part, kind)| format!("({kind}{part})")).collect();
        let regex = Regex::new(&format!("{pattern}(?<!ab )")).unwrap();
        let Engine::Backtracking(exact, _) = &regex.engine else { panic!("{pattern} looks behind") };
        for text in texts.iter().filter(|text| exact.is_match(text.as_str()).is_ok_and(|is| is)) {
            prop_assert!(regex.engine.may_match(text), "{pattern} on {text:?}");
        }
    }

    #[test]
    fn the_shortcut_gives_the_groups_of_the_linear_engine(
        pattern in any_pattern(),
        texts in prop::collection::vec("[aab é🍮\n]{0,12}", 12),
    ) {
        let regex = Regex::new(&pattern).unwrap();
        let Engine::Linear(linear) = &regex.engine else { panic!("{pattern} is plain") };
        let shortcut = linear.shortcut.as_ref().unwrap();
        for text in &texts {
            let [mut quick, mut slow] = [(); 2].map(|()| vec![None; regex.names.len() * 2]);
            let expected = linear.regex.search_slots(&Input::new(text), &mut slow).is_some();
            if let Some(matched) = shortcut.capture(text, &mut quick) {
                prop_assert_eq!(matched.then_some(quick), expected.then_some(slow), "{:?}", text);
            }
        }
    }
}
