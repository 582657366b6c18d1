//! The stage `transform`. Fluentd's cases cover more of it.

use serde_json::json;

use crate::support::server::Server;

#[test]
fn values_keep_their_types_and_follow_the_tag_of_each_batch() {
    let set = json!({
        "twice": "${record['n'] * 2}",
        "text": "${tag_parts[0].upcase}: ${record['n']} ${'${'}",
        "by_${tag}": { "list": ["${1.0}", "1", null] },
    });
    let stage = json!({ "transform": { "set": set, "remove": ["$.k.a"] } });
    let mut server = Server::with_route(json!([stage, { "to": "out" }]));
    for tag in ["a.x", "b", "a.x"] {
        server.send(tag, &[json!({ "n": 21, "k": { "a": 1, "b": 3.0 } })]);
        let document = server.printed().remove(0);
        assert_eq!((&document["twice"], &document["k"]), (&json!(42), &json!({ "b": 3.0 })));
        assert_eq!(document["text"], format!("{}: 21 ${{", tag[..1].to_uppercase()));
        assert_eq!(document[format!("by_{tag}")], json!({ "list": [1.0, "1", null] }));
    }
}

#[test]
fn a_record_whose_expression_fails_goes_no_further_and_harms_no_other() {
    let set = json!({ "card": "${'*' * record['hide'] + record['card'][-4..]}" });
    let mut server = Server::with_route(json!([{ "transform": { "set": set } }, { "to": "out" }]));
    let records = [json!(null), json!(1_u64 << 40), json!(2)];
    server.send("app", &records.map(|hide| json!({ "hide": hide, "card": "1111-2222" })));
    let cards: Vec<_> = server.printed().iter().map(|document| document["card"].clone()).collect();
    assert_eq!(cards, ["**2222"]);
    let metrics = server.metrics();
    for reason in ["expression", "expression_limit"] {
        assert_eq!(metrics.sum(&format!("logweir_dead_letters_total{{reason=\"{reason}\"}}")), 1);
    }
}
