//! `logweir check --tag`.

use crate::support::process::run;
use crate::support::server::{folder_with, logweir, repository};

/// Without the line about the file's being valid.
fn way(config: &str, tag: &str) -> String {
    let folder = folder_with(&[("logweir.yaml", config), ("enrich.lua", "function enrich() end")]);
    let mut command = logweir();
    command.current_dir(&folder).args(["check", "logweir.yaml", "--tag", tag]);
    run(&mut command, "").expect_success().split_once("is valid\n\n").unwrap().1.to_owned()
}

fn outputs(config: &str, tag: &str) -> String {
    way(config, tag).trim_end().rsplit_once("can reach: ").unwrap().1.to_owned()
}

fn with_routes(routes: &str) -> String {
    let outputs = "outputs: { audit: { stdout: {} }, logs: { stdout: {} } }";
    format!("inputs:\n  agents:\n    forward: {{}}\n{routes}\n{outputs}")
}

#[test]
fn the_manuals_example_is_what_is_printed() {
    let manual = std::fs::read_to_string(repository().join("docs/routes.md")).unwrap();
    let routes = manual.split("```").nth(1).unwrap().strip_prefix("yaml\n").unwrap();
    let way = way(&with_routes(routes), "kube.web");
    assert!(manual.contains(&format!("```text\n{way}```")), "{way}");
}

#[test]
fn fluentds_labels_and_new_tags_are_followed() {
    let config = "\
<source>
  @type forward
</source>
<match raw.**>
  @type rewrite_tag_filter
  @label @SORTED
  <rule>
    key level
    pattern /error/
    tag bad.${tag_parts[1]}
  </rule>
</match>
<match other>
  @type stdout
  @id others
</match>
<label @SORTED>
  <match bad.shop>
    @type stdout
    @id shop
  </match>
  <match **>
    @type stdout
    @id rest
  </match>
</label>
";
    assert!(way(config, "raw.shop").contains("logweir.yaml:4"));
    for (tag, reached) in
        [("raw.shop", "shop"), ("raw.bank", "rest"), ("other", "others"), ("lost", "none")]
    {
        assert_eq!(outputs(config, tag), reached, "{tag}");
    }
}

#[test]
fn fluent_bits_filter_does_not_retag_its_own_records() {
    let config = "\
[INPUT]
    name forward
[FILTER]
    name rewrite_tag
    match *
    rule $level error again.$TAG false
[OUTPUT]
    name stdout
    alias errors
    match again.a*
[OUTPUT]
    name stdout
    alias twice
    match again.again.*
";
    assert_eq!(outputs(config, "app"), "errors");
    assert_eq!(outputs(config, "db"), "none");
    assert!(way(config, "again.a").contains("  not dropped: it has gone as the last copy\n"));
    assert!(!way(config, "db").contains("not dropped"));
}

#[test]
fn a_pattern_cannot_command_the_terminal() {
    let routes = r#"routes: { main: [
        rewrite_tag: [{ tag: "b.${$.q}" }], { match: "b.\e", to: audit }, to: logs] }"#;
    assert!(way(&with_routes(routes), "a").contains(r"if the tag fits b.\u{1b};"));
}

#[test]
fn an_output_hands_a_record_back_once() {
    let config = "
inputs: { agents: { forward: {} } }
routes: { main: [to: first], refused: [to: second], late: [to: third], never: [to: fourth] }
outputs:
  first: { stdout: {}, on_error: refused, retry: { give_up_after: 1h, then_to: late } }
  second: { stdout: {}, on_error: never }
  third: { stdout: {} }
  fourth: { stdout: {} }
";
    let way = way(config, "a");
    assert!(way.contains("first (if refused, to route refused; if given up, to route late)\n"));
    assert!(way.contains("a in route late, handed back by an output:"), "{way}");
    assert_eq!(outputs(config, "a"), "first, second, third");
}

#[test]
fn circles_and_ever_new_tags_end() {
    let rule = |n: usize| format!("{{ field: a, pattern: x, tag: '{n}.${{tag}}' }}");
    let config = |rules: usize| {
        let rules: Vec<_> = (0..rules).map(rule).collect();
        with_routes(&format!("routes: {{ main: [rewrite_tag: [{}], to: logs] }}", rules.join(",")))
    };
    assert!(way(&config(1), "a").contains("dead letters, for too many new tags"));
    assert!(way(&config(5), "a").contains("these lists are incomplete"));
}

#[test]
fn a_pattern_is_not_taken_for_a_tag() {
    let finished = run(logweir().args(["check", "any.yaml", "--tag", "app.**"]), "");
    assert!(finished.code == Some(2) && finished.stderr.contains("not a pattern"), "{finished:?}");
}
