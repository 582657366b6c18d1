//! The binary under test, run as a user runs it.

use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::environment::variable_value;
use super::forward::{Frame, Sender};
use super::http;
use super::metrics::Metrics;
use super::process::{Finished, Process, run};
use super::records::{from_json_lines, merged};
use super::wait::{assert_becomes, wait_for, wait_until};

pub const ANY_PORT: &str = "127.0.0.1:0";

/// The program that `LOGWEIR` names, or else the one that Cargo built.
pub fn logweir() -> Command {
    command_of(&usual_program())
}

fn usual_program() -> PathBuf {
    let built = option_env!("CARGO_BIN_EXE_logweir").map(String::from);
    variable_value("LOGWEIR").or(built).expect("LOGWEIR is set").into()
}

fn command_of(program: &Path) -> Command {
    let mut command = Command::new(program);
    for variable in [
        "FLUENTD_CONF",
        "FLUENT_CONF",
        "LOGWEIR_DATA_DIR",
        "LOGWEIR_SHARED_KEY",
        "LOGWEIR_PASSWORD",
    ] {
        command.env_remove(variable);
    }
    command
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// A folder that is removed with the value.
pub fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    folder
}

/// An OpenSearch output that neither lingers nor backs off for long.
pub fn eager_output(settings: Value) -> Value {
    json!({
        "opensearch": settings,
        "batch": { "max_wait": "20ms" },
        "retry": { "first_wait": "20ms", "max_wait": "200ms" },
    })
}

pub struct Server {
    program: PathBuf,
    process: Process,
    status: Value,
    /// Bytes of standard output that were given to the test.
    seen: usize,
    folder: TempDir,
}

impl Server {
    /// `config` replaces top-level keys of a configuration with the inputs `forward` and `otlp`,
    /// whose route leads to the output `out`, which prints.
    pub fn start(config: Value) -> Self {
        Self::start_in(folder_with(&[]), config)
    }

    /// With these settings on the only input, which is named after its kind.
    pub fn with_input(kind: &str, settings: Value) -> Self {
        let settings = merged(json!({ "listen": ANY_PORT }), &settings);
        Self::start(json!({ "inputs": { kind: { kind: settings } } }))
    }

    pub fn with_route(steps: Value) -> Self {
        Self::start(json!({ "routes": { "main": steps } }))
    }

    pub fn with_output(output: Value) -> Self {
        Self::start(json!({ "outputs": { "out": output } }))
    }

    /// The configuration file and the data directory are put into `folder`.
    pub fn start_in(folder: TempDir, config: Value) -> Self {
        let defaults = json!({
            "http": { "listen": ANY_PORT },
            "inputs": {
                "forward": { "forward": { "listen": ANY_PORT } },
                "otlp": { "otlp": { "listen": ANY_PORT } },
            },
            "routes": { "main": [{ "to": ["out"] }] },
            "outputs": { "out": { "stdout": {} } },
        });
        Self::on_file(folder, &merged(defaults, &config))
    }

    /// With this as the whole file, in any YAML dialect.
    pub fn on_file(folder: TempDir, config: &Value) -> Self {
        // JSON is YAML.
        Self::on_text(folder, &format!("{config:#}"))
    }

    /// In any dialect, since the file's name does not count.
    pub fn on_text(folder: TempDir, text: &str) -> Self {
        Self::launch(usual_program(), folder, text)
    }

    /// The same for another binary that is built on logweir.
    pub fn of_program(program: PathBuf, text: &str) -> Self {
        Self::launch(program, folder_with(&[]), text)
    }

    fn launch(program: PathBuf, folder: TempDir, text: &str) -> Self {
        std::fs::write(folder.path().join("logweir.yaml"), text).unwrap();
        let process = Process::spawn(&mut server_command(&program, folder.path()));
        let mut server = Self { program, process, status: Value::Null, seen: 0, folder };
        server.wait_until_ready();
        server
    }

    fn wait_until_ready(&mut self) {
        self.status = wait_for("the server to start", || {
            assert!(!self.process.has_ended(), "the server has ended");
            serde_json::from_str(&run(&mut self.command(&["status"]), "").stdout).ok()
        });
    }

    /// Starts the server again after it has ended.
    pub fn restart(&mut self) {
        self.restart_as(&mut self.twin());
    }

    /// The same, by a command that ends in running [`Self::twin`].
    pub fn restart_as(&mut self, command: &mut Command) {
        assert!(self.process.has_ended());
        (self.process, self.seen) = (Process::spawn(command), 0);
        self.wait_until_ready();
    }

    pub fn kill(&mut self) {
        self.signal(Signal::KILL);
        self.process.wait();
    }

    /// Stops the server with SIGINT, which does not wait for a destination that is down.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(Signal::INT);
        self.expect_clean_exit();
    }

    #[track_caller]
    pub fn terminate(&mut self) {
        self.signal(Signal::TERM);
        self.expect_clean_exit();
    }

    pub fn signal(&mut self, signal: Signal) {
        self.process.signal(signal);
    }

    #[track_caller]
    pub fn expect_clean_exit(&mut self) {
        assert_eq!(self.process.wait().code(), Some(0));
    }

    /// The command that runs this server.
    pub fn twin(&self) -> Command {
        server_command(&self.program, self.folder.path())
    }

    /// The same without `--no-watch`, which keeps tests that reload by hand from racing the server.
    pub fn watching_twin(&self) -> Command {
        watching_command(&self.program, self.folder.path())
    }

    pub fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    /// A subcommand that is pointed at this server's data directory.
    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = command_of(&self.program);
        command.args(words).arg("--data-dir").arg(self.data_dir());
        command
    }

    /// Runs a subcommand in the folder of `logweir.yaml`.
    pub fn tool(&self, words: &[&str]) -> Finished {
        run(self.command(words).current_dir(self.folder.path()), "")
    }

    /// Changes a file in that folder.
    pub fn edit(&self, file: &str, change: impl FnOnce(String) -> String) {
        let path = self.folder.path().join(file);
        std::fs::write(&path, change(std::fs::read_to_string(&path).unwrap())).unwrap();
    }

    /// Replaces top-level keys of the configuration file.
    pub fn rewrite(&self, changes: Value) {
        let change = |text: String| merged(serde_json::from_str(&text).unwrap(), &changes);
        self.edit("logweir.yaml", |text| format!("{:#}", change(text)));
    }

    /// The same, and waits until the server has reloaded it.
    #[track_caller]
    pub fn reload_with(&mut self, changes: Value) -> String {
        self.rewrite(changes);
        let said = self.tool(&["reload"]).expect_success();
        self.wait_until_ready();
        said
    }

    pub fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn log(&self) -> String {
        self.process.stderr()
    }

    pub fn address(&self, input: &str) -> &str {
        self.status["inputs"][input].as_str().expect("an input of this name")
    }

    /// Where one of Fluentd's HTTP ports is.
    pub fn endpoint(&self, kind: &str) -> &str {
        self.status["endpoints"][kind].as_str().expect("an endpoint of this kind")
    }

    pub fn http_address(&self) -> &str {
        self.status["http"].as_str().unwrap()
    }

    pub fn connect(&self) -> Sender {
        Sender::connect(self.address("forward"))
    }

    /// Sends one Forward frame and waits for its ack.
    #[track_caller]
    pub fn send(&self, tag: &str, records: &[Value]) {
        self.connect().send(&Frame::new(tag, records));
    }

    pub fn get(&self, path: &str) -> http::Response {
        http::get(&format!("http://{}{path}", self.http_address())).unwrap()
    }

    pub fn metrics(&self) -> Metrics {
        Metrics(self.get("/metrics").text())
    }

    pub fn metric(&self, selector: &str) -> u64 {
        self.metrics().sum(selector)
    }

    #[track_caller]
    pub fn await_metric(&self, selector: &str, expected: u64) {
        assert_becomes(selector, expected, || self.metric(selector));
    }

    #[track_caller]
    pub fn await_at_least(&self, selector: &str, least: u64) {
        wait_until(&format!("{selector} to reach {least}"), || self.metric(selector) >= least);
    }

    /// Waits until every record that was acked has left the outputs' queues.
    #[track_caller]
    pub fn drain(&self) {
        assert_becomes("the queues to empty", 0, || self.metrics().queued());
    }

    /// The text that was printed since the last look, without waiting.
    pub fn take_output(&mut self) -> String {
        let text = self.process.lines_from(self.seen);
        self.seen += text.len();
        text
    }

    /// The new documents, among them all that were acked.
    #[track_caller]
    pub fn printed(&mut self) -> Vec<Value> {
        self.drain();
        from_json_lines(&self.take_output())
    }

    /// The new documents once there are `count`, for senders whose acks the test does not see.
    #[track_caller]
    pub fn await_printed(&mut self, count: usize) -> Vec<Value> {
        let mut documents = Vec::new();
        assert_becomes("the count of documents", count, || {
            documents.extend(from_json_lines(&self.take_output()));
            documents.len().min(count)
        });
        documents.extend(self.printed());
        documents
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        from_json_lines(&run(&mut self.command(&["dead-letters", "show"]), "").expect_success())
    }
}

fn server_command(program: &Path, folder: &Path) -> Command {
    let mut command = watching_command(program, folder);
    command.arg("--no-watch");
    command
}

fn watching_command(program: &Path, folder: &Path) -> Command {
    let mut command = command_of(program);
    command.arg("-c").arg(folder.join("logweir.yaml")).arg("--data-dir").arg(folder.join("data"));
    command
}
