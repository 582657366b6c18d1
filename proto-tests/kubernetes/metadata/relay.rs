//! A way to the API server that can be cut. `kubectl proxy` adds TLS and the credentials, so
//! requests can be changed on the way.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::sync::Arc;
use std::thread;

use parking_lot::Mutex;

use crate::support::kubernetes::Kubernetes;
use crate::support::process::Process;
use crate::support::server::ANY_PORT;
use crate::support::wait::wait_for;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Mode {
    #[default]
    Open,
    Cut,
    /// Requests are taken, and wait for another mode.
    Stalled,
    /// The next watch of pods asks for a version that the server has forgotten.
    Expiring,
}

#[derive(Default)]
struct State {
    mode: Mode,
    clients: Vec<TcpStream>,
}

pub struct Relay {
    pub url: String,
    state: Arc<Mutex<State>>,
    _proxy: Process,
}

impl Relay {
    pub fn to(cluster: &Kubernetes, kubeconfig: &Path) -> Self {
        let mut command = cluster.command("kubectl");
        let proxy =
            Process::spawn(command.arg("--kubeconfig").arg(kubeconfig).args(["proxy", "--port=0"]));
        let upstream = wait_for("kubectl's address", || {
            proxy.lines_from(0).split_whitespace().last().map(str::to_owned)
        });
        let (listener, state) =
            (TcpListener::bind(ANY_PORT).unwrap(), Arc::<Mutex<State>>::default());
        let (url, shared) = (format!("http://{}", listener.local_addr().unwrap()), state.clone());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(&upstream) else { return };
                let mut state = shared.lock();
                if state.mode != Mode::Cut {
                    state.clients.push(client.try_clone().unwrap());
                    let shared = shared.clone();
                    thread::spawn(move || carry(&client, &server, &shared));
                }
            }
        });
        Self { url, state, _proxy: proxy }
    }

    pub fn set(&self, mode: Mode) {
        let mut state = self.state.lock();
        state.mode = mode;
        if mode == Mode::Cut {
            state.clients.drain(..).for_each(|client| _ = client.shutdown(Shutdown::Both));
        }
    }
}

fn carry(mut client: &TcpStream, mut server: &TcpStream, state: &Mutex<State>) {
    let version = regex::Regex::new(r"resourceVersion=\d+").unwrap();
    thread::scope(|scope| {
        scope.spawn(move || std::io::copy(&mut server, &mut client));
        let mut buffer = [0; 8192];
        while let Ok(count @ 1..) = client.read(&mut buffer) {
            while state.lock().mode == Mode::Stalled {
                thread::sleep(std::time::Duration::from_millis(10));
            }
            let (mut request, mut state) =
                (String::from_utf8_lossy(&buffer[..count]), state.lock());
            if state.mode == Mode::Expiring
                && request.contains("/pods?")
                && version.is_match(&request)
            {
                request = version.replace(&request, "resourceVersion=1").into_owned().into();
                state.mode = Mode::Open;
            }
            _ = server.write_all(request.as_bytes());
        }
        _ = server.shutdown(Shutdown::Both);
    });
}
