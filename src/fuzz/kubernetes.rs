//! The names of containers' log files, which come in tags.

use super::{Check, texts};
use crate::stage::kubernetes::Place;

pub const FILE_NAME: Check = Check {
    name: "kubernetes_file",
    run: file_name,
    seeds: || {
        let container = format!("kube.a.b-0_shop_web-{}.log", "0a".repeat(32));
        texts(&[&container, "/var/log/pods/shop_a.b_12-ab/web/3.log"])
    },
};

/// The names stand side by side in the text, and are whole.
fn file_name(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let Some(place) = Place::of_file(&text) else { return false };
    for Place { namespace, pod, .. } in place.readings() {
        assert!(!namespace.is_empty() && !namespace.contains('_') && !pod.contains('_'));
        let orders = [format!("{pod}_{namespace}_"), format!("{namespace}_{pod}_")];
        assert!(orders.iter().any(|names| text.contains(names)));
    }
    true
}
