use serde_json::{Value as Json, json};

use crate::codec::text::{Parsers, Scratch};
use crate::event::Time;

/// 2027-01-04T16:00:00Z.
const NOW: i64 = 1_799_078_400;

/// The fields, with the time under `@`.
fn parsed(settings: &str, line: &str) -> Json {
    let settings = crate::config::node_of(&format!("[{settings}]")).unwrap().parse().unwrap();
    let (parsers, mut scratch) = (Parsers::new(settings, 1).unwrap(), Scratch::default());
    let found = parsers.parse(line.as_bytes(), Time::new(NOW, 0), &mut scratch).unwrap();
    found.map_or(Json::Null, |found| {
        let mut fields = serde_json::from_str::<Json>(&crate::testing::text(found.fields)).unwrap();
        fields["@"] = json!(found.time.map(|time| time.timestamp().unwrap().to_string()));
        fields
    })
}

#[test]
fn it_reads_the_forms_that_senders_use() {
    let bsd = "2027-01-04T15:00:01Z";
    for (line, expected) in [
        (
            "<34>Jan  4 15:00:01 web su[7]: failed: twice\n",
            json!({"pri": 34, "host": "web", "ident": "su", "pid": "7", "message": "failed: twice", "@": bsd}),
        ),
        (
            "<134>Jan  4 15:00:01 haproxy[9]: 192.0.2.1:5 [04/Jan] in\n",
            json!({"pri": 134, "ident": "haproxy", "pid": "9", "message": "192.0.2.1:5 [04/Jan] in", "@": bsd}),
        ),
        (
            "Jan  4 15:00:01 web last message: repeated",
            json!({"host": "web", "message": "last message: repeated", "@": bsd}),
        ),
        (
            "<6>2027-01-04T16:00:01.5+01:00 web app: a\nb",
            json!({"pri": 6, "host": "web", "ident": "app", "message": "a\nb", "@": "2027-01-04T15:00:01.5Z"}),
        ),
        (
            "<165>1 2027-01-04T15:00:01Z web app - ID47 [a b=\"\\] c\"][d] \u{feff}text [x] y",
            json!({"pri": 165, "host": "web", "ident": "app", "msgid": "ID47",
                "extradata": "[a b=\"\\] c\"][d]", "message": "text [x] y", "@": bsd}),
        ),
        ("<13>1 - - - - - -", json!({"pri": 13, "@": null})),
        ("<6>just text", json!({"pri": 6, "message": "just text", "@": null})),
        ("<6>1 of 2 done", json!({"pri": 6, "message": "1 of 2 done", "@": null})),
        ("just text", Json::Null),
        ("<1234>text", Json::Null),
    ] {
        assert_eq!(parsed("{ syslog: auto }", line), expected, "{line}");
    }
}

#[test]
fn a_standard_and_a_priority_can_be_demanded() {
    let (old, new) = ("<6>Jan 4 15:00:01 h a: m", "<6>1 2027-01-04T15:00:01Z h a - - - m");
    assert_eq!(parsed("{ syslog: rfc5424 }", old), Json::Null);
    assert_eq!(parsed("{ syslog: rfc5424 }", new)["message"], "m");
    assert_eq!(parsed("{ syslog: auto, priority: true }", &old[3..]), Json::Null);
    let own = "{ syslog: rfc3164, time: { rfc3164_format: '%F %T', zone: '+02:00', keep: true } }";
    assert_eq!(
        parsed(own, "2027-01-04  15:00:01 h a: m"),
        json!({"time": "2027-01-04 15:00:01", "host": "h", "ident": "a", "message": "m", "@": "2027-01-04T13:00:01Z"})
    );
}
