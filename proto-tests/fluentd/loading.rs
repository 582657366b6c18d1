//! What a fluent.conf is told, and what it comes to.

use crate::support::process::{Finished, run};
use crate::support::records::from_json_lines;
use crate::support::server::{Server, folder_with, logweir};
use crate::support::wait::wait_until;

const SOURCE: &str = "<source>\n  @type forward\n  bind 127.0.0.1\n  port 0\n</source>\n";
const SEARCH: &str = r##"
# The cluster
<match app.**>
  @type opensearch
  host "#{ENV['LOGWEIR_TEST_HOST'] || 'search'}"
  include_tag_key
  @include buffer.conf
</match>
"##;
const BUFFER: &str = "<buffer tag>\n  flush_interval 5s # at most\n  compress gzip\n</buffer>\n";

fn on_files(command: &str, files: &[(&str, &str)]) -> Finished {
    let folder = folder_with(files);
    run(logweir().current_dir(&folder).args([command, files[0].0]), "")
}

fn on_text(command: &str, text: &str) -> Finished {
    on_files(command, &[("fluent.conf", &format!("{SOURCE}{text}")), ("buffer.conf", BUFFER)])
}

fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

#[test]
fn a_file_as_people_save_it_converts_like_a_clean_one() {
    let clean = format!("{SOURCE}{SEARCH}");
    let convert = |text: &str| {
        on_files("convert", &[("fluent.conf", text), ("buffer.conf", BUFFER)]).expect_success()
    };
    let expected = convert(&clean);
    assert_has(&expected, &["http://search:9200", "max_wait: 5s", "tag_key: tag"]);
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        clean.replace("  ", "\t").replace("type ", "type\t"),
        clean.replace('\n', " \t\n\n"),
        clean.replace('\n', "\r\n").trim_end_matches('\n').to_owned(),
        format!("# saved\r{}", clean.replace('\n', "\r")),
        format!("a comment that has lost its sign\n{clean}"),
        clean.replace("@type", "type").replace(">\n", "> # note\n").trim_end().to_owned(),
    ] {
        assert_eq!(convert(&saved), expected, "{saved}");
    }
}

#[test]
fn includes_are_read_in_the_order_of_their_names() {
    let files = [
        ("fluent.conf", "@include conf.d/*.conf\n@include absent.conf\n"),
        ("conf.d/2.conf", "<match second>\n@type null\n</match>"),
        ("conf.d/1.conf", "include ../source.conf\n<match first>\n@type null\n</match>"),
        ("conf.d/.hidden.conf", "<broken"),
        ("source.conf", SOURCE),
    ];
    let converted = on_files("convert", &files);
    assert_has(&converted.stderr, &["fluent.conf:2", "no file matches \"absent.conf\""]);
    let yaml = converted.expect_success();
    assert!(yaml.find("first").unwrap() < yaml.find("second").unwrap(), "{yaml}");

    let circle = on_files("check", &[("a.conf", &format!("{SOURCE}@include *.conf"))]);
    assert_has(&circle.expect_failure(), &["a.conf:6", "includes itself"]);
}

#[test]
fn includes_take_rubys_patterns() {
    for pattern in ["conf.d/**.conf", "**/1.conf", "{conf.d,none}/{0,1}.conf"] {
        let files = [("main", &*format!("@include {pattern}\n")), ("conf.d/1.conf", SOURCE)];
        assert_has(&on_files("convert", &files).expect_success(), &["forward"]);
    }
}

#[test]
fn every_fault_of_syntax_is_listed_without_its_text() {
    let text = "<match a>\n  password 'hunter2\n  list [1, 2\n  x \"\\d\"\n  y \"a\" b\n</filter>\n<label @A>\n";
    let errors = on_text("check", text).expect_failure();
    assert_has(
        &errors,
        &[":7:12: the single quote", ":8:8: a value that starts with [", ":9:6: this escape"],
    );
    assert_has(
        &errors,
        &[":10:9: the line must end", ":11:1: expected </match>", ":12:1: </label> is missing"],
    );
    assert!(!errors.contains("hunter2"), "{errors}");
}

#[test]
fn all_that_is_not_supported_is_listed_at_once() {
    let text = "<filter **>\n  @type geoip\n</filter>\n<match audit.**>\n  @type kafka2\n</match>\n\
        <match a>\n  @type relabel\n  @label @NOWHERE\n</match>\n<Filter **>\n</Filter>\n<match b>\n</match>\n";
    let errors = on_text("check", text).expect_failure();
    assert_has(
        &errors,
        &[
            ":7:9: the filter \"geoip\"",
            ":10:9: the output \"kafka2\"",
            ":14:10: there is no <label @NOWHERE>",
        ],
    );
    assert_has(&errors, &["did you mean <filter>?", ":18:1: the key `@type` is missing"]);

    let (start, end) = (errors.find("<match audit.**>").unwrap(), errors.find("</match>").unwrap());
    assert_has(&on_text("convert", &errors[start..end + 8]).expect_success(), &["forward"]);
}

#[test]
fn tuning_gets_one_notice_and_a_key_that_fluentd_does_not_use_a_warning() {
    let text = SEARCH.replace("include_tag_key", "index_nmae x\n  slow_flush_log_threshold 40");
    let checked = on_text("check", &text);
    assert_eq!(checked.stderr.lines().count(), 2, "{}", checked.stderr);
    assert_has(
        &checked.stderr,
        &["compress, slow_flush_log_threshold", ":11:3", "did you mean `index_name`?"],
    );
    checked.expect_success();
}

#[test]
fn a_guard_that_would_have_no_effect_is_an_error() {
    let editing = |keys: &str| format!("<filter a>\n@type record_transformer\n{keys}\n</filter>\n");
    let source = |keys: &str| format!("<source>\n@type forward\n{keys}\n</source>");
    let forwarding = |keys: &str| {
        format!("<match a>\n@type forward\n{keys}\n<server>\nhost localhost\n</server>\n</match>")
    };
    let removing = editing("remove_keys pin");
    let users = "<security>\nshared_key k\n<user>\nusername u\npassword p\n</user>\n</security>";
    for (text, cause) in [
        (editing("remove_key pin"), "did you mean `remove_keys`?"),
        (editing("<record>\nremove_keys pin\n</record>"), "move it out of <record>"),
        ("<filter>\n@type grep\nremove_keys pin\n</filter>".into(), "move or remove it"),
        ("<filter>\n@type grep\n<exlude>\n</exlude>\n</filter>".into(), "`<exclude>`?"),
        (format!("<match **>\n@type null\n</match>\n{removing}"), "no record gets here"),
        (removing.replace("<filter a>", "<filter a, b>"), "the comma is part"),
        (source("shared_key k"), "move or remove it"),
        (source("<secuirty>\n</secuirty>"), "`<security>`?"),
        (source(users), "`user_auth true`"),
        (source("<transport>\ncert_path a.pem\n</transport>"), "needs `<transport tls>`"),
        (forwarding("<transport tls>\n</transport>"), "did you mean `transport`?"),
        (forwarding("tls_cert_path a.pem"), "needs `transport tls`"),
        (forwarding("require_ack_responce true"), "`require_ack_response`?"),
    ] {
        assert_has(&on_text("check", &text).expect_failure(), &[cause]);
    }
    for meant in [
        forwarding("transport tcp\ntls_cert_path a.pem"),
        source(&users.replace("shared_key k", "shared_key k\nuser_auth false")),
        format!("<match **>\n@type null\n</match>\n{}", editing("<record>\na b\n</record>")),
    ] {
        on_text("check", &meant).expect_success();
    }
}

#[test]
fn convert_prints_no_secret_of_a_step_or_from_a_variable() {
    let text = format!(
        r##"{SOURCE}<filter>\n@type logweir\nstep redact: {{ keys: mail, hash_key: hunter2 }}\n</filter>
        <filter>\n@type record_transformer\n<record>\nsalted "a#{{ENV['APP_SALT']}}"
        field "#{{ENV['TIME_KEY']}}"\n</record>\n</filter>"##
    );
    let folder = folder_with(&[("fluent.conf", &text.replace(r"\n", "\n"))]);
    let variables = [("APP_SALT", "hunter3"), ("TIME_KEY", "stamp")];
    let converted =
        run(logweir().current_dir(&folder).envs(variables).args(["convert", "fluent.conf"]), "");
    assert_has(&converted.stderr, &["put the value of APP_SALT in place of ${SECRET}"]);
    let yaml = converted.expect_success();
    assert_has(&yaml, &["env: REDACT_HASH_KEY_8", "a${SECRET}", "field: stamp"]);
    assert!(!yaml.contains("hunter"), "{yaml}");
    std::fs::write(folder.path().join("own.yaml"), yaml).unwrap();
    let checked = run(
        logweir().current_dir(&folder).env("REDACT_HASH_KEY_8", "k").args(["check", "own.yaml"]),
        "",
    );
    assert_has(&checked.expect_failure(), &["SECRET"]);
}

#[test]
fn old_buffer_keys_mean_what_the_new_ones_do() {
    let convert = |keys: &str| {
        on_text("convert", &format!("<match **>\n@type opensearch\n{keys}\n</match>"))
            .expect_success()
    };
    let old = convert(
        "buffer_type file\nbuffer_path /var/fluentd/es.*.buffer\nbuffer_chunk_limit 1M\nbuffer_queue_limit 64\n\
        num_threads 8\nflush_interval 5s\nretry_limit 4\nmax_retry_wait 4\nbuffer_queue_full_action drop_oldest_chunk",
    );
    let new = convert(
        "<buffer>\n@type file\npath /var/fluentd/es.*.buffer\nchunk_limit_size 1M\ntotal_limit_size 64MB\n\
        flush_thread_count 8\nflush_interval 5\nretry_timeout 11s\nretry_max_interval 4\noverflow_action drop_oldest_chunk\n</buffer>",
    );
    assert_eq!(old, new);
    assert_has(
        &new,
        &["data_dir: /var/fluentd/logweir", "max_size: 64MiB", "workers: 8", "give_up_after: 11s"],
    );
    assert_has(&new, &["when_full: drop_oldest"]);
}

#[test]
fn the_data_directory_lies_beside_the_buffers_and_stays_there() {
    let folder = folder_with(&[]);
    let root = folder.path().display().to_string();
    let data_dir = |paths: &[&str]| {
        let output = |path| {
            format!(
                "<match {path}>\n@type stdout\n@id {path}\n<buffer>\n@type file\npath {root}/{path}\n</buffer>\n</match>\n"
            )
        };
        let yaml =
            on_text("convert", &paths.iter().map(output).collect::<String>()).expect_success();
        yaml.lines().find_map(|line| line.strip_prefix("data_dir: ")).unwrap().replace(&root, "")
    };
    assert_eq!(data_dir(&["a/es"]), "/a/logweir");
    assert_eq!(data_dir(&["a/es", "b/audit"]), "/logweir");
    std::fs::create_dir_all(folder.path().join("a/logweir/queues")).unwrap();
    assert_eq!(data_dir(&["a/es", "b/audit"]), "/a/logweir");
    std::fs::create_dir_all(folder.path().join("logweir/queues/output.b_audit")).unwrap();
    assert_eq!([data_dir(&["b/audit"]), data_dir(&["b/other"])], ["/logweir", "/b/logweir"]);
}

#[test]
fn a_number_of_retries_takes_as_long_as_in_fluentd() {
    for (keys, patience) in [
        ("retry_max_times 3", "7s"),
        ("retry_max_times 3\nretry_exponential_backoff_base 10", "1m 51s"),
        ("retry_max_times 7200\nretry_exponential_backoff_base 1", "2h"),
        ("retry_max_times 3\nretry_type periodic\nretry_wait 5", "15s"),
    ] {
        let text = format!("<match **>\n@type stdout\n<buffer>\n{keys}\n</buffer>\n</match>");
        assert_has(&on_text("convert", &text).expect_success(), &[&format!("after: {patience}\n")]);
    }
}

#[test]
fn workers_with_routes_of_their_own_stay_apart() {
    let worker = |number: u32| {
        let source = SOURCE.replace("port 0", &format!("port 0\n@id in{number}\n@label @OWN"));
        format!(
            "<worker {number}>\n{source}<label @OWN>\n<match **>\n@type null\n@id end{number}\n</match>\n</label>\n</worker>\n"
        )
    };
    let text = format!("<system>\nworkers 2\n</system>\n{}{}", worker(0), worker(1));
    let yaml = on_files("convert", &[("fluent.conf", &text)]).expect_success();
    let squeezed = yaml.split_whitespace().collect::<Vec<_>>().join(" ");
    assert_has(
        &squeezed,
        &["route: OWN in1:", "route: OWN.2 routes:", "name: end0 drop: true", "OWN.2: - match"],
    );
}

#[test]
fn the_sample_source_makes_its_records_in_turn() {
    let text = "<source>\n@type sample\ntag beat\nrate 3\nauto_increment_key n\nsample [{\"a\":1},\n  {\"a\":2}]\n</source>\n\
        <match beat>\n@type stdout\n<format>\n@type json\n</format>\n</match>";
    let (mut server, mut printed) = (Server::on_text(folder_with(&[]), text), Vec::new());
    wait_until("three records", || {
        printed.extend(from_json_lines(&server.take_output()));
        printed.len() >= 3
    });
    assert_eq!(
        printed[..3],
        [(1, 0), (2, 1), (1, 2)].map(|(a, n)| serde_json::json!({ "a": a, "n": n }))
    );
}

#[test]
fn a_port_that_two_sources_name_goes_to_the_first() {
    let source = "<source>\n@type http\nport 9880\n</source>\n";
    let checked = on_text("check", &source.repeat(2));
    assert_has(&checked.stderr, &[":10:1: an earlier source has this port"]);
    checked.expect_success();
}

#[test]
fn every_plugin_can_be_monitored() {
    let text = "<source>\n@type monitor_agent\n</source>\n<match **>\n@type copy\n\
        <store>\n@type relabel\n@label @A\n</store>\n<store>\n@type relabel\n@label @A\n</store>\n</match>\n\
        <match never>\n@type null\n</match>\n<filter never>\n@type dedot\n</filter>\n<label @A>\n</label>\n";
    on_text("check", text).expect_success();
}

#[test]
fn the_example_loads() {
    let example = crate::support::server::repository().join("config/fluent.conf");
    let checked = run(logweir().arg("check").arg(example), "");
    assert!(!checked.stderr.contains("WARN"), "{}", checked.stderr);
    checked.expect_success();
}

#[test]
fn a_root_dir_that_takes_the_buffer_off_its_volume_gets_a_warning() {
    let warns = |root_dir: &str| {
        let text = format!(
            "<system>\nroot_dir {root_dir}\n</system>\n\
            <match **>\n@type stdout\n<buffer>\n@type file\npath buffers/a\n</buffer>\n</match>"
        );
        on_text("check", &text).stderr.contains("is on another volume")
    };
    assert_eq!(["/dev/fluentd", "root"].map(warns), [true, false]);
}

#[test]
fn refused_ruby_is_shown_unless_a_variable_is_in_it() {
    let filter = |value: &str| {
        let text = format!(
            "<filter **>\n@type record_transformer\nenable_ruby\n<record>\na {value}\n</record>\n</filter>"
        );
        on_text("check", &text).expect_failure()
    };
    assert_has(&filter("${record['a'].crypt('salt')}"), &["record['a'].crypt('salt')", "`lua`"]);
    let hidden = filter(r#""${record['a'].crypt('#{'hunter' + '2'}')}""#);
    assert_has(&hidden, &[":10:3: cannot compile the Ruby in this line", "crypt"]);
    assert!(!hidden.contains("hunter2"), "{hidden}");
}

#[test]
fn a_command_that_only_needs_the_data_directory_repeats_no_remark() {
    let folder = folder_with(&[("fluent.conf", &format!("{SOURCE}@include none/*.conf\n"))]);
    let said = |word| run(logweir().current_dir(&folder).args(["-c", "fluent.conf", word]), "");
    assert_has(&said("check").stderr, &["no file matches"]);
    assert!(said("status").expect_failure().starts_with("error: no server answers"));
}

#[test]
fn a_variable_that_is_not_set_gets_a_notice() {
    let notice = "fluent.conf:10:8: the variable \"LOGWEIR_TEST_HOST\" is not set";
    let without_fallback = on_text("check", &SEARCH.replace(" || 'search'", ""));
    assert_has(&without_fallback.stderr, &[notice]);
    assert!(!on_text("check", SEARCH).stderr.contains("is not set"));
}
