use serde_json::{Value, json};

use super::place::Place;
use super::store::{MAX_DELETED, Miss, Store};
use super::wire::Described;

fn pod(uid: &str, created: i64, container: Value) -> Described {
    let created = jiff::Timestamp::from_second(created).unwrap();
    let metadata = json!({ "name": "db-0", "generateName": "db-", "namespace": "shop", "uid": uid, "creationTimestamp": created });
    let status = json!({ "containerStatuses": [container] });
    serde_json::from_value(json!({ "metadata": metadata, "status": status })).unwrap()
}

fn running(id: &str) -> Value {
    json!({ "name": "db", "containerID": format!("containerd://{id}"), "image": id })
}

fn put(store: &mut Store, pod: &Described, now: i64) {
    store.put(pod, &|_| false, now);
}

const DB: Place = Place {
    namespace: "shop",
    pod: "db-0",
    pod_id: "",
    container: "db",
    container_id: "",
    image_hash: "",
    restart: None,
    is_prefixed: false,
};

fn uid(store: &Store, place: Place, time: i64) -> Result<String, Miss> {
    store.pod(&place, time, &mut String::new()).map(|pod| pod.uid.to_string())
}

fn with_id(container_id: &str) -> Place<'_> {
    Place { container_id, ..DB }
}

#[test]
fn file_names_are_read_behind_any_prefix() {
    let id = "0a".repeat(32);
    let names = |text: String| -> Vec<String> {
        let readings = Place::of_file(&text).into_iter().flat_map(Place::readings);
        readings.map(|it| [it.namespace, it.pod, it.container, it.pod_id].join(" ")).collect()
    };
    for start in ["my_app.var.log.containers.", "/var/log/containers/"] {
        assert_eq!(names(format!("{start}a.b_shop_web-1-{id}.log")), ["shop a.b web-1 "]);
    }
    assert_eq!(names(format!("kube.a_shop_web-{id}.log")), ["shop kube.a web ", "shop a web "]);
    for text in ["a_b.pods.shop_a.b_12-ab.web.3.log", "/var/log/pods/shop_a.b_12-ab/web/3.log"] {
        assert_eq!(names(text.to_owned()), ["shop a.b web 12-ab"]);
    }
    for text in ["kube.a_shop_web-0a.log", "app.access.log", "shop_a_1.web.x.log", "__..1.log"] {
        assert!(names(text.to_owned()).is_empty(), "{text}");
    }
}

#[test]
fn pods_of_one_name_are_told_apart() {
    let mut store = Store::default();
    put(&mut store, &pod("old", 100, running("a")), 100);
    put(&mut store, &pod("new", 200, running("b")), 190);
    for (place, time, expected) in [
        (with_id("a"), 300, Ok("old")),
        (with_id("b"), 0, Ok("new")),
        (with_id("c"), 300, Ok("new")),
        (with_id("c"), 150, Ok("old")),
        (with_id("c"), 99, Err(Miss::OtherPod)),
        (Place { pod_id: "old", ..with_id("b") }, 300, Ok("old")),
        (Place { pod_id: "other", ..DB }, 300, Err(Miss::OtherPod)),
        (DB, 99, Err(Miss::OtherPod)),
        (DB, 150, Ok("old")),
        (DB, 195, Err(Miss::OtherPod)),
        (DB, 200, Ok("new")),
        (Place { pod: "db-1", ..DB }, 200, Err(Miss::Unknown)),
    ] {
        assert_eq!(uid(&store, place, time), expected.map(String::from), "{place:?} at {time}");
    }
}

#[test]
fn a_container_may_log_before_its_id_is_known_but_not_while_the_server_is_unheard() {
    let mut store = Store::default();
    put(&mut store, &pod("one", 100, json!({ "name": "db", "state": { "waiting": {} } })), 100);
    assert_eq!(uid(&store, with_id("a"), 120).unwrap(), "one");
    assert_eq!(uid(&store, with_id("a"), 90), Err(Miss::OtherPod));
    store.lose_sight(110);
    assert_eq!(uid(&store, with_id("a"), 120), Err(Miss::Unavailable));

    let mut random = pod("two", 100, running("a"));
    random.metadata.name = "db-x7k2q".to_owned();
    put(&mut store, &random, 100);
    assert_eq!(uid(&store, Place { pod: "db-x7k2q", ..with_id("b") }, 0).unwrap(), "two");
}

#[test]
fn a_restarted_container_keeps_the_image_of_each_life() {
    let mut store = Store::default();
    ["a", "b", "c"].iter().for_each(|id| put(&mut store, &pod("one", 100, running(id)), 100));
    let found = store.pod(&with_id("a"), 0, &mut String::new()).unwrap();
    assert_eq!(&*found.container_with_id("a").unwrap().1.image, b"a");
    assert_eq!(store.counts(), [1, 0]);
}

#[test]
fn deleted_pods_are_bounded_in_number_and_time() {
    let mut store = Store::default();
    let mut one = pod("one", 100, running("a"));
    put(&mut store, &one, 100);
    store.begin_list();
    store.end_list(200);
    store.forget_deleted_before(200);
    assert_eq!((store.counts(), uid(&store, with_id("a"), 0).unwrap()), ([0, 1], "one".into()));
    for number in 0..MAX_DELETED {
        one.metadata.name = format!("job-{number}");
        store.delete(&one, &|_| false, 300);
    }
    assert_eq!((store.counts(), uid(&store, DB, 150)), ([0, MAX_DELETED], Err(Miss::Unknown)));
    store.forget_deleted_before(301);
    assert_eq!(store.counts(), [0, 0]);
}
