//! How long a start waits for the first list: while it makes progress, and no longer than `wait`.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// In a new pod, a sidecar or a network policy may take some seconds to let requests through.
const FIRST_PAGE: Duration = Duration::from_secs(10);
/// A busy server queues a request for up to 15 s.
const NEXT_PAGE: Duration = Duration::from_secs(30);

/// Ends with advice.
pub async fn runs_out(
    began: Instant,
    wait: Duration,
    last_page: impl Fn() -> Option<Instant>,
) -> &'static str {
    loop {
        let (length, advice) =
            length(wait, last_page().and_then(|it| it.checked_duration_since(began)));
        if began.elapsed() >= length {
            return advice;
        }
        sleep_until(began + length).await;
    }
}

/// Both `last_page` and the result count from the start.
fn length(wait: Duration, last_page: Option<Duration>) -> (Duration, &'static str) {
    let hope = last_page.map_or(FIRST_PAGE, |last| last + NEXT_PAGE);
    match last_page {
        Some(_) if wait < hope => (wait, "raise the step's `wait`"),
        _ => (wait.min(hope), "check the API server, and the way to it"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_lasts_while_pages_come() {
        for (wait, last_page, expected) in [
            (300, None, (10, "check")),
            (2, None, (2, "check")),
            (300, Some(60), (90, "check")),
            (70, Some(60), (70, "raise")),
        ] {
            let (length, advice) =
                length(Duration::from_secs(wait), last_page.map(Duration::from_secs));
            assert_eq!((length.as_secs(), &advice[..5]), expected);
        }
    }
}
