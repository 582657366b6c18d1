//! Kubernetes container records. Each follows from its sequence number and its pod, so a
//! document can be checked without keeping what was sent.

use std::borrow::Cow;
use std::sync::LazyLock;

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::line::{self, Style, pick};
use crate::shape::Shape;

const POD_COUNT: usize = 200;
/// Each node has one agent, which sends the records of its pods on one connection.
pub const NODE_COUNT: usize = 16;

const SEED: u64 = 0x6c6f_6777_6569_7221;
const START_NANOS: u64 = 1_750_000_000 * 1_000_000_000;
/// Each record has this long an interval to itself, so no two share a time.
const NANOS_PER_RECORD: u64 = 50_000;

const NAMESPACES: &[&str] = &[
    "shop",
    "payments",
    "search",
    "identity",
    "ingress-nginx",
    "kube-system",
    "monitoring",
    "logistics",
    "analytics",
    "support",
    "marketing",
    "staging",
];
const APPS: &[(&str, Style)] = &[
    ("checkout", Style::Json),
    ("catalog-api", Style::Json),
    ("auth", Style::Json),
    ("notifier", Style::Json),
    ("recommender", Style::Json),
    ("gateway", Style::Access),
    ("storefront", Style::Access),
    ("media-proxy", Style::Access),
    ("billing", Style::Plain),
    ("indexer", Style::Plain),
    ("batch-worker", Style::Plain),
];

pub static PODS: LazyLock<Vec<Pod>> = LazyLock::new(|| {
    let mut rng = Rng::with_seed(SEED);
    (0..POD_COUNT).map(|n| Pod::new(&mut rng, n)).collect()
});

pub struct Pod {
    pub node: usize,
    pub tag: String,
    pub namespace: &'static str,
    /// What an agent's Kubernetes filter adds to each record.
    pub kubernetes: Value,
    pub style: Style,
}

impl Pod {
    fn new(rng: &mut Rng, number: usize) -> Self {
        let node = number % NODE_COUNT;
        let (app, style) = APPS[number % APPS.len()];
        let namespace = pick(rng, NAMESPACES);
        let hash = format!("{:010x}", rng.u64(..1 << 40));
        let suffix: String = (0..5).map(|_| rng.lowercase()).collect();
        let name = format!("{app}-{hash}-{suffix}");
        let version = format!("{}.{}.{}", rng.u8(1..5), rng.u8(..30), rng.u8(..10));
        let container_id = format!("{:032x}{:032x}", rng.u128(..), rng.u128(..));
        Self {
            node,
            tag: format!("kube.var.log.containers.{name}_{namespace}_{app}-{container_id}.log"),
            namespace,
            kubernetes: json!({
                "pod_name": name,
                "namespace_name": namespace,
                "pod_id": line::uuid(rng),
                "labels": {
                    "app.kubernetes.io/name": app,
                    "pod-template-hash": hash,
                    "version": version,
                },
                "host": format!("worker-{node:02}.prod.example.com"),
                "container_name": app,
                "container_image": format!("images.example.com/{namespace}/{app}:{version}"),
            }),
            style,
        }
    }
}

pub struct Record {
    pub seq: u64,
    pub pod: &'static Pod,
    /// The pod under whose tag it is sent.
    pub source: &'static Pod,
    /// A number that takes the place of the end of the container's id in that tag.
    pub container: Option<usize>,
    pub shape: Shape,
    pub time: Timestamp,
    pub stream: &'static str,
    pub log: String,
    /// The seed of whatever a protocol adds to the record.
    pub seed: u64,
}

impl Record {
    pub fn new(seq: u64, pod: &'static Pod) -> Self {
        let mut rng = Rng::with_seed(SEED ^ seq).fork();
        let nanos = START_NANOS + seq * NANOS_PER_RECORD + rng.u64(..NANOS_PER_RECORD);
        let time = Timestamp::from_nanosecond(nanos.into()).expect("the time is in range");
        Self {
            seq,
            pod,
            source: pod,
            container: None,
            shape: Shape::Usual,
            time,
            stream: if rng.u8(..8) == 0 { "stderr" } else { "stdout" },
            log: line::generate(&mut rng, pod.style, time),
            seed: rng.u64(..),
        }
    }

    pub fn tag(&self) -> Cow<'static, str> {
        let tag = &self.source.tag;
        let start = &tag[..tag.len() - "01234567.log".len()];
        self.container.map_or(tag.into(), |number| format!("{start}{number:08x}.log").into())
    }

    /// The record as an agent sends it over Forward. Most of it is the pod's, and is not copied.
    pub fn members(&self) -> Vec<(Cow<'static, str>, Cow<'_, Value>)> {
        let own = |key: &'static str, value: Value| (key.into(), Cow::Owned(value));
        let mut members = vec![
            own("stream", self.stream.into()),
            own("log", self.log.as_str().into()),
            own("seq", self.seq.into()),
        ];
        if self.shape == Shape::Small {
            members.push(own("kubernetes", json!({ "namespace_name": self.pod.namespace })));
        } else {
            members.insert(0, own("time", format!("{:.9}", self.time).into()));
            members.push(("kubernetes".into(), Cow::Borrowed(&self.pod.kubernetes)));
        }
        let further = self.shape.further_members(self.seed).into_iter();
        members.extend(further.map(|(key, value)| (key.into(), Cow::Owned(value))));
        members
    }

    pub fn fields(&self) -> Value {
        self.members().into_iter().map(|(key, field)| (key, field.into_owned())).collect()
    }
}
