//! What the server must tell about input that it turns away.

use super::server::Server;
use super::wait::wait_for;

impl Server {
    /// The one refusal so far is counted, and logged with its peer and cause.
    #[track_caller]
    pub fn expect_refusal(&self, input: &str, reason: &str, cause: &str) {
        let line = self.await_log_line("was refused");
        assert!(line.contains(cause) && line.contains("peer=127.0.0.1:"), "{line}");
        assert!(!line.contains(self.address(input)), "the peer is the server itself: {line}");
        let selector = format!("logweir_input_refusals_total{{input={input:?},reason={reason:?}}}");
        assert_eq!([&selector, "logweir_input_refusals_total"].map(|all| self.metric(all)), [1, 1]);
    }

    /// One record became a dead letter for this reason, which is counted and logged.
    #[track_caller]
    pub fn expect_rejected_record(&self, input: &str, reason: &str, cause: &str) {
        let line = self.await_log_line(cause);
        assert!(line.contains("dead letter") && line.contains(input), "{line}");
        assert!(line.contains("peer=127.0.0.1:"), "{line}");
        let selector = format!("logweir_dead_letters_total{{at={input:?},reason={reason:?}}}");
        assert_eq!(self.metric(&selector), 1);
    }

    #[track_caller]
    fn await_log_line(&self, text: &str) -> String {
        wait_for(&format!("{text:?} in the log"), || {
            self.log().lines().find(|line| line.contains(text)).map(String::from)
        })
    }
}
