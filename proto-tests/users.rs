//! The data directory under changing user ids. Only root can take on others.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::support::environment::report;
use crate::support::mock_bulk::MockBulk;
use crate::support::process::{Finished, run};
use crate::support::records::{from_json_lines, sorted_texts};
use crate::support::server::{Server, folder_with, logweir};

const FS_GROUP: u32 = 1_000_620_000;

/// No passwd file knows these.
#[derive(Clone, Copy)]
struct User {
    id: u32,
    group: u32,
    fs_group: Option<u32>,
}

/// As OpenShift runs a pod.
const fn pod(id: u32) -> User {
    User { id, group: 0, fs_group: Some(FS_GROUP) }
}

const fn on_host(id: u32) -> User {
    User { id, group: 61_000, fs_group: None }
}

impl User {
    /// The binary is started from its own folder, since those above it may be closed.
    fn running(self, command: &Command) -> Command {
        let program = std::path::absolute(command.get_program()).unwrap();
        let groups = self.fs_group.map_or("--clear-groups".into(), |it| format!("--groups={it}"));
        let mut setpriv = Command::new("setpriv");
        setpriv.args([format!("--reuid={}", self.id), format!("--regid={}", self.group), groups]);
        setpriv.arg(Path::new(".").join(program.file_name().unwrap()));
        setpriv.args(command.get_args()).current_dir(program.parent().unwrap());
        setpriv
    }

    fn start(self, server: &mut Server) {
        server.restart_as(self.running(&server.twin()).args(["--umask", "077"]));
    }

    fn tool(self, server: &Server, words: &[&str]) -> Finished {
        let mut command = server.command(words);
        command.arg("-c").arg(volume(server).join("logweir.yaml"));
        run(&mut self.running(&command), "")
    }
}

fn volume(server: &Server) -> PathBuf {
    server.data_dir().parent().unwrap().to_owned()
}

fn set(path: &Path, (user, group): (u32, u32), mode: u32) {
    chown(path, Some(user), Some(group)).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
}

fn tree(root: &Path) -> Vec<PathBuf> {
    let below = root.read_dir().into_iter().flatten().flat_map(|it| tree(&it.unwrap().path()));
    below.chain([root.to_owned()]).collect()
}

/// What the kubelet does at each mount, or with `OnRootMismatch` at the first.
fn apply_fs_group(volume: &Path, group: u32) {
    for path in tree(volume) {
        let found = path.metadata().unwrap();
        let added = if found.is_dir() { 0o2770 } else { 0o660 };
        set(&path, (found.uid(), group), found.mode() | added);
    }
}

fn is_root() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        report("skipped, because only root can change its user id");
    }
    is_root
}

/// A server that has yet to run on a volume with this owner and mode.
fn on_new_volume(index: &MockBulk, owner: (u32, u32), mode: u32) -> Option<Server> {
    if !is_root() {
        return None;
    }
    let script = "function refuse() error('refused') end";
    let config = json!({
        "routes": { "main": [
            { "match": "bad", "lua": { "script": "refuse.lua", "call": "refuse" } },
            { "match": "java", "multiline": { "parsers": "java", "timeout": "10m" } },
            { "to": "out" },
        ] },
        "outputs": { "out": index.output(json!({})) },
    });
    let mut server = Server::start_in(folder_with(&[("refuse.lua", script)]), config);
    server.stop();
    std::fs::remove_dir_all(server.data_dir()).unwrap();
    tree(&volume(&server)).iter().for_each(|file| set(file, (0, 0), 0o644));
    set(&volume(&server), owner, mode);
    Some(server)
}

/// Leaves one record queued, one held and one a dead letter.
fn fill(server: &Server, round: u32) {
    for (tag, line) in [("app", "queued"), ("java", "held.Error:"), ("bad", "dead")] {
        server.send(tag, &[json!({ "log": format!("{line} {round}") })]);
    }
}

/// Two users fill the volume and are killed, with `remount` after each. A third finds it all.
fn pass_on(mode: u32, users: [User; 3], remount: impl Fn(&Path, User)) {
    let index = MockBulk::down();
    let Some(mut server) = on_new_volume(&index, (0, FS_GROUP), mode) else { return };
    for round in 0..2 {
        users[round].start(&mut server);
        fill(&server, round as u32);
        server.kill();
        remount(&volume(&server), users[round + 1]);
    }
    let letters = users[2].tool(&server, &["dead-letters", "show"]).expect_success();
    let letters: Vec<Value> =
        from_json_lines(&letters).iter().map(|letter| letter["record"].clone()).collect();
    assert_eq!(sorted_texts(&letters, "log"), ["dead 0", "dead 1"]);

    index.recover();
    users[2].start(&mut server);
    users[2].tool(&server, &["dead-letters", "purge"]).expect_success();
    server.stop();
    users[1].tool(&server, &["drain", "--expect-empty"]).expect_success();
    assert_eq!(
        sorted_texts(&index.stored(), "log"),
        ["held.Error: 0", "held.Error: 1", "queued 0", "queued 1"]
    );
    for path in tree(&server.data_dir()) {
        assert_eq!(path.metadata().unwrap().mode() & 0o007, 0, "{}", path.display());
    }
    let stranger = User { fs_group: None, ..pod(7) };
    assert!(stranger.tool(&server, &["buffer", "ls"]).expect_failure().contains("denied"));
}

const PODS: [User; 3] = [pod(1_000_620_001), pod(1_000_620_002), pod(1_000_620_003)];

#[test]
fn a_volume_whose_group_is_set_only_once_reopens_under_other_users() {
    pass_on(0o2775, PODS, |_, _| ());
}

#[test]
fn so_does_one_whose_driver_only_opens_its_root_to_the_group() {
    pass_on(0o775, PODS, |_, _| ());
}

#[test]
fn so_does_one_that_moves_to_another_group() {
    let elsewhere = |id| User { fs_group: Some(62_000), ..pod(id) };
    let users = [PODS[0], elsewhere(62_001), elsewhere(62_002)];
    pass_on(0o2775, users, |volume, next| apply_fs_group(volume, next.fs_group.unwrap()));
}

#[test]
fn the_root_of_a_volume_can_be_the_data_directory() {
    let index = MockBulk::down();
    let Some(mut server) = on_new_volume(&index, (0, 0), 0o755) else { return };
    std::fs::create_dir_all(server.data_dir().join("lost+found")).unwrap();
    set(&server.data_dir(), (0, FS_GROUP), 0o2775);
    set(&server.data_dir().join("lost+found"), (0, 0), 0o700);
    PODS[0].start(&mut server);
    server.send("app", &[json!({ "log": "queued" })]);
    server.kill();
    index.recover();
    PODS[1].tool(&server, &["drain"]).expect_success();
    assert_eq!(sorted_texts(&index.stored(), "log"), ["queued"]);
    assert!(on_host(7).tool(&server, &["buffer", "cat"]).expect_failure().contains("denied"));
}

#[test]
fn a_private_directory_is_closed_to_its_group_until_it_is_shared_and_never_looks_empty() {
    let (index, owner, colleague) = (MockBulk::down(), on_host(61_001), on_host(61_002));
    let Some(mut server) = on_new_volume(&index, (owner.id, owner.group), 0o775) else { return };
    server.restart_as(owner.running(&server.twin()).args(["--umask", "000"]));
    fill(&server, 0);
    for path in tree(&server.data_dir()) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{}", path.display());
    }
    assert!(colleague.tool(&server, &["status"]).expect_failure().contains("denied"));
    server.kill();
    for words in [&[][..], &["drain"], &["buffer", "ls"], &["dead-letters", "ls"]] {
        let said = colleague.tool(&server, words).expect_failure();
        let cause = "data belongs to 61001:61000 with mode 700, and this is user 61002";
        assert!(said.contains(cause), "{words:?}: {said}");
    }
    apply_fs_group(&volume(&server), owner.group);
    index.recover();
    colleague.start(&mut server);
    server.stop();
    assert_eq!(sorted_texts(&index.stored(), "log"), ["held.Error: 0", "queued 0"]);
}

#[test]
fn one_unreadable_queue_or_file_fails_a_drain() {
    let index = MockBulk::down();
    let Some(mut server) = on_new_volume(&index, (0, FS_GROUP), 0o2775) else { return };
    PODS[0].start(&mut server);
    fill(&server, 0);
    server.kill();
    let queues = server.data_dir().join("queues");
    std::fs::rename(queues.join("output.out"), queues.join("output.old")).unwrap();
    let closed = ["output.old", "dead-letters", "held.main.multiline"];
    for path in closed.iter().flat_map(|queue| tree(&queues.join(queue))).collect::<Vec<_>>() {
        let found = path.metadata().unwrap();
        set(&path, (found.uid(), found.gid()), found.mode() & !0o070);
        for words in [&["drain"][..], &["buffer", "ls"]] {
            let said = PODS[1].tool(&server, words).expect_failure();
            assert!(said.contains(&format!("{} belongs to", path.display())), "{words:?}: {said}");
        }
        set(&path, (found.uid(), found.gid()), found.mode());
    }
}

#[test]
fn a_command_run_by_root_leaves_the_directory_to_its_owner() {
    let (index, owner) = (MockBulk::down(), on_host(61_001));
    let Some(mut server) = on_new_volume(&index, (owner.id, owner.group), 0o755) else { return };
    owner.start(&mut server);
    fill(&server, 0);
    server.kill();
    server.tool(&["drain", "-c", "logweir.yaml", "--patience", "10ms"]).expect_failure();
    index.recover();
    owner.start(&mut server);
    server.drain();
    server.stop();
    assert_eq!(sorted_texts(&index.stored(), "log"), ["held.Error: 0", "queued 0"]);
}

#[test]
fn fluentds_buffer_paths_do_not_lead_past_an_unreadable_directory() {
    if !is_root() {
        return;
    }
    let folder = folder_with(&[("buffer/logweir/queues/output.old/cursor", "")]);
    let (root, config) = (folder.path(), folder.path().join("fluent.conf"));
    let text = format!(
        "<source>\n@type forward\n</source>
<match **>\n@type opensearch\n<buffer>\n@type file\npath {}/buffer\n</buffer>\n</match>",
        root.display()
    );
    std::fs::write(&config, text).unwrap();
    tree(root).iter().for_each(|path| set(path, (0, 0), 0o777));
    set(&root.join("buffer/logweir"), (61_001, 61_000), 0o700);
    let mut command = on_host(61_002).running(logweir().args(["buffer", "ls", "-c"]).arg(config));
    let said = run(&mut command, "").expect_failure();
    assert!(said.contains("buffer/logweir belongs to 61001"), "{said}");
}
