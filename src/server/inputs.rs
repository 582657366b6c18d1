//! The running inputs.
//!
//! A changed input passes its sockets on, so nobody is refused. Its connections stay if their terms
//! do. Otherwise they end as at a shutdown, like those of a removed input.

use std::io;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::Pipeline;
use super::pipeline::NamedInput;
use crate::input::Started;
use crate::intake::{Approach, Intake, Port, PortId};
use crate::net::{Address, Estate};
use crate::settings::Origin;

/// How long a reload waits for the connections that it ends, so that what their settings make of
/// records meets the routes that go with those. Silent ones take just over a second.
const FAREWELL: Duration = Duration::from_secs(3);

#[derive(Clone)]
struct Running {
    port: Port,
    origin: Origin,
    terms: Option<u64>,
    route: String,
    address: Option<Address>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

impl Running {
    fn stop(&self) {
        self.port.sockets().relieve();
        self.stop.cancel();
        self.tasks.close();
    }

    fn is_same(&self, input: &NamedInput) -> bool {
        self.port.name() == input.name && self.origin == input.origin
    }
}

#[derive(Default)]
pub struct Inputs {
    running: Vec<Running>,
    /// Stopped, with connections that are still ending.
    leaving: Vec<Running>,
}

/// The inputs of a pipeline. New ones have their sockets, and accept nothing before the commit.
pub struct Plan(Vec<(Running, Option<Started>)>);

impl Inputs {
    pub fn addresses(&self) -> Vec<(String, Address)> {
        let named = |input: &Running| Some((input.port.name().to_owned(), input.address.clone()?));
        self.running.iter().filter_map(named).collect()
    }

    /// Adds the sockets of those that `pipeline` changes or removes.
    pub fn bequeath(&self, pipeline: &Pipeline, estate: &Estate) {
        let goes = |known: &&Running| !pipeline.inputs.iter().any(|input| known.is_same(input));
        self.running.iter().filter(goes).for_each(|known| estate.add(known.port.sockets()));
    }

    pub fn plan(&self, pipeline: &Pipeline, intake: &Intake, estate: &Estate) -> io::Result<Plan> {
        let plan = |input: &NamedInput| {
            let route = pipeline.table.routes[input.route].name.clone();
            let earlier = self.running.iter().find(|known| known.port.name() == input.name);
            if let Some(same) = earlier.filter(|known| known.is_same(input)) {
                return Ok((Running { route, ..same.clone() }, None));
            }
            let is_twin = |other: &NamedInput| {
                let addresses = input.input.address().zip(other.input.address());
                addresses.is_some_and(|(own, other)| own.is_ipv6_twin_of(other))
                    && other.input.takes_datagrams() == input.input.takes_datagrams()
            };
            let sockets =
                estate.heir(&input.name).leaving_ipv4(pipeline.inputs.iter().any(is_twin));
            let (port, stop, tasks) =
                match earlier.filter(|known| known.terms.is_some() && known.terms == input.terms) {
                    Some(known) => {
                        (known.port.with_sockets(sockets), known.stop.clone(), known.tasks.clone())
                    }
                    None => {
                        let stop = CancellationToken::new();
                        (intake.port(&input.name, sockets, stop.clone()), stop, TaskTracker::new())
                    }
                };
            let started = input.input.start(port.clone(), stop.clone())?;
            let (origin, terms, address) =
                (input.origin.clone(), input.terms, started.address.clone());
            Ok((Running { port, origin, terms, route, address, stop, tasks }, Some(started)))
        };
        pipeline.inputs.iter().map(plan).collect::<io::Result<_>>().map(Plan)
    }

    /// Stops the inputs that `plan` replaces or leaves out. Senders that keep writing to them are
    /// cut off after `patience`.
    pub async fn make_way(&mut self, plan: &Plan, patience: Duration) {
        self.leaving.retain(|input| !input.tasks.is_empty());
        let mut ending = Vec::new();
        for input in std::mem::take(&mut self.running) {
            match plan.0.iter().find(|(next, _)| next.port.name() == input.port.name()) {
                Some((_, None)) => {}
                Some((next, _)) if next.port.id() == input.port.id() => {
                    input.port.sockets().relieve()
                }
                _ => {
                    input.stop();
                    ending.push(input.tasks.clone());
                    tokio::spawn(cut_off(input.clone(), patience));
                    self.leaving.push(input);
                }
            }
        }
        wait_for(ending, Instant::now() + FAREWELL).await;
    }

    /// The route of each port in `pipeline`. Connections that are ending follow their input.
    pub fn entrances(&self, plan: &Plan, pipeline: &Pipeline) -> HashMap<PortId, Approach> {
        let planned = || plan.0.iter().map(|(input, _)| input);
        let entrance = |input: &Running| {
            let next =
                planned().find(|next| next.port.name() == input.port.name()).unwrap_or(input);
            let route = pipeline.table.routes.iter().position(|route| route.name == next.route)?;
            let own = pipeline
                .inputs
                .iter()
                .find(|own| own.name == input.port.name() && !input.stop.is_cancelled());
            let settings = own.and_then(|own| Some(own.input.handover()?.settings));
            Some((input.port.id(), Approach { route, settings }))
        };
        planned().chain(&self.leaving).filter_map(entrance).collect()
    }

    pub fn commit(&mut self, plan: Plan) {
        for (input, started) in plan.0 {
            if let Some(Started { address, task }) = started {
                if let Some(address) = address {
                    tracing::info!(input = input.port.name(), %address, "listening");
                }
                input.tasks.spawn(task);
            }
            self.running.push(input);
        }
    }

    /// Stores what senders write until `deadline`.
    pub async fn stop(&self, deadline: Instant) {
        self.running.iter().for_each(Running::stop);
        let all = self.running.iter().chain(&self.leaving).map(|input| input.tasks.clone());
        if !wait_for(all.collect(), deadline).await {
            warn_of_cut();
        }
    }
}

async fn wait_for(inputs: Vec<TaskTracker>, deadline: Instant) -> bool {
    let all = async {
        for tasks in inputs {
            tasks.wait().await;
        }
    };
    timeout_at(deadline, all).await.is_ok()
}

async fn cut_off(input: Running, patience: Duration) {
    if !wait_for(vec![input.tasks], Instant::now() + patience).await {
        warn_of_cut();
        input.port.close();
    }
}

fn warn_of_cut() {
    tracing::warn!(
        advice = "make senders ask for acks, or raise shutdown_grace",
        "some senders kept writing after they were told to stop; what they write from now on is not stored"
    );
}
