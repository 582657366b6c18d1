//! Files that change under a running server.

mod addresses;
mod configuration;
mod credentials;

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::records::numbered;
use crate::support::server::{Server, folder_with};
use crate::support::wait::assert_becomes;

const APPLIED: &str = r#"logweir_reloads_total{result="applied"}"#;
const REFUSED: &str = r#"logweir_reloads_total{result="refused"}"#;
const CURRENT: &str = "logweir_config_current";

/// Laid out and updated as the kubelet does it.
struct Volume {
    folder: TempDir,
    generation: usize,
}

impl Volume {
    fn new(files: &[(&str, &str)]) -> Self {
        let mut volume = Self { folder: folder_with(&[]), generation: 0 };
        volume.swap(files);
        volume
    }

    fn path(&self, file: &str) -> PathBuf {
        self.folder.path().join(file)
    }

    fn swap(&mut self, files: &[(&str, &str)]) {
        let [old, new] = [0, 1].map(|step| format!("..{}", self.generation + step));
        self.generation += 1;
        std::fs::create_dir(self.path(&new)).unwrap();
        for (name, content) in files {
            std::fs::write(self.path(&new).join(name), content).unwrap();
        }
        symlink(&new, self.path("..data_tmp")).unwrap();
        std::fs::rename(self.path("..data_tmp"), self.path("..data")).unwrap();
        for (name, _) in files {
            let _ = symlink(format!("..data/{name}"), self.path(name));
        }
        for gone in std::fs::read_dir(self.path(&old)).into_iter().flatten().flatten() {
            if !files.iter().any(|(name, _)| gone.file_name() == *name) {
                std::fs::remove_file(self.folder.path().join(gone.file_name())).unwrap();
            }
        }
        let _ = std::fs::remove_dir_all(self.path(&old));
    }
}

fn watching(mut server: Server) -> Server {
    server.stop();
    server.restart_as(&mut server.watching_twin());
    server
}

fn write(server: &Server, file: &str, content: &str) {
    std::fs::write(server.path(file), content).unwrap();
}

/// What the routes now make of a record.
fn sample(server: &mut Server) -> Value {
    server.send("app", &numbered(0..1));
    server.printed().remove(0)
}

#[track_caller]
fn await_field(server: &mut Server, field: &str, expected: impl Into<Value>) {
    assert_becomes(field, expected.into(), || sample(server)[field].clone());
}

/// Longer than any file has to rest, to show that something does not happen.
fn outwait_the_rest() {
    std::thread::sleep(Duration::from_millis(6500));
}
