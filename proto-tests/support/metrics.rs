//! One scrape of `/metrics`.

pub struct Metrics(pub String);

impl Metrics {
    /// The labels and value of each series that a selector such as `name{a="b",c="d"}` picks.
    pub fn series(&self, selector: &str) -> Vec<(&str, f64)> {
        let (name, wanted) = split(selector);
        let samples = self.0.lines().filter(|line| line.starts_with(name));
        samples
            .filter_map(|line| {
                let (series, value) = line.rsplit_once(' ').unwrap();
                let (found, labels) = split(series);
                let has = |wanted| labels.split(',').any(|label| label == wanted);
                (found == name && wanted.split_terminator(',').all(has))
                    .then(|| (labels, value.parse().unwrap()))
            })
            .collect()
    }

    /// Zero if there is no such series.
    pub fn sum(&self, selector: &str) -> u64 {
        self.series(selector).iter().map(|(_, value)| *value as u64).sum()
    }

    /// Records that wait for an output, parked or not.
    pub fn queued(&self) -> u64 {
        self.sum("logweir_queue_records")
            - self.sum(r#"logweir_queue_records{queue="dead-letters"}"#)
    }
}

fn split(series: &str) -> (&str, &str) {
    series.strip_suffix('}').and_then(|series| series.split_once('{')).unwrap_or((series, ""))
}
