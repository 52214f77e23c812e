//! The chaos test of a cluster: two gateways and a shared store over three daemons, each in a
//! network namespace of its own, on the tiny guest.
//!
//! [Clients](super::client) work through both gateways. Meanwhile nodes are drained one after another,
//! so that many faults strike in the middle of a move. A daemon that is killed comes back with its disk or
//! without. Its sandboxes may then be gone, and no snapshot may.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{scope, sleep};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use fastrand::Rng;
use offshoot_api::client::Client;
use offshoot_api::types::DeleteQuery;
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::client::{ChaosClient, HANG, Shared};
use super::network::{Namespace, leave_the_machines_network};
use super::wire::Wire;
use super::{Gateway, setup_with_token};
use crate::chaos::processes::Descendants;
use crate::chaos::settle;
use crate::daemon::{Daemon, MEMORY_MIB, Setup, TAG};
use crate::host::Host;
use crate::report::{Report, Rig};
use crate::tiny::TinyGuest;

const TOKEN: &str = "the-token-of-this-cluster";
const NODES: usize = 3;
const GATEWAYS: usize = 2;
const CLIENTS: usize = 6;
/// How many operations come between two faults.
const CALM: u32 = 60;
/// A cut lasts for up to twice this, so that gateways notice only some.
const NODE_TIMEOUT_MS: u64 = 3000;
/// A client that is refused at once must not use up the run's operations during one fault.
const THINK: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct Options {
    /// At least this many operations
    #[arg(long, default_value_t = 2000)]
    operations: u32,
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Run in the emulated host, even if this host has a KVM
    #[arg(long)]
    emulated: bool,
}

struct Cluster<'a> {
    host: &'a Host,
    shared: &'a Shared,
    gateways: Vec<Gateway>,
    nodes: Vec<Daemon>,
    /// For each gateway, one to each node.
    wires: Vec<Vec<Wire>>,
    namespaces: Vec<Namespace>,
    store: TempDir,
}

pub fn run(host: &Host, options: &Options) -> Result<Report> {
    if options.emulated { host.move_to_emulated_host() } else { host.move_to_kvm(Rig::Native) }?;
    leave_the_machines_network()?;
    let (_descendants, tiny, shared) =
        (Descendants::adopt()?, TinyGuest::write()?, Shared::default());
    let mut cluster = Cluster::start(host, &tiny, &shared)?;
    play(&mut cluster, options).with_context(|| format!("seed {} failed", options.seed))?;

    let mut report = Report::default();
    report.begin(Rig::Native, host.is_emulated);
    report.add("Operations", shared.tickets.load(Ordering::SeqCst).into(), "");
    shared
        .counts
        .lock()
        .unwrap()
        .iter()
        .for_each(|(name, count)| report.add(name, (*count).into(), ""));
    report.time("Longest operation", *shared.longest.lock().unwrap());
    Ok(report)
}

fn play(cluster: &mut Cluster<'_>, options: &Options) -> Result<()> {
    let (shared, mut rng, is_over) =
        (cluster.shared, Rng::with_seed(options.seed), AtomicBool::new(false));
    let mut clients = Vec::from_iter((0..CLIENTS).map(|_| ChaosClient::new(shared, rng.fork())));
    let repeat = |work: &mut dyn FnMut() -> Result<()>| {
        let mut outcome = Ok(());
        while outcome.is_ok() && !is_over.load(Ordering::SeqCst) {
            outcome = work();
            sleep(THINK);
        }
        is_over.store(true, Ordering::SeqCst);
        outcome
    };
    scope(|threads| {
        let mut all = vec![threads.spawn(|| repeat(&mut || drain_one(shared)))];
        all.extend(clients.iter_mut().map(|it| threads.spawn(|| repeat(&mut || it.operate()))));
        let mut next_fault = CALM;
        let faults = repeat(&mut || {
            let done = shared.tickets.load(Ordering::SeqCst);
            is_over.fetch_or(done >= options.operations, Ordering::SeqCst);
            if done >= next_fault {
                cluster.strike(&mut rng)?;
                next_fault = shared.tickets.load(Ordering::SeqCst) + CALM;
            }
            cluster.ensure_none_runs_twice()
        });
        all.into_iter().try_for_each(|thread| thread.join().expect("no client panics")).and(faults)
    })?;
    cluster.recover()?;
    clients.iter_mut().try_for_each(ChaosClient::check_all)?;
    cluster.ensure_none_runs_twice()?;
    cluster.ensure_nothing_leaks()
}

fn drain_one(shared: &Shared) -> Result<()> {
    let node = format!("/v1/nodes/{}/drain", fastrand::usize(..NODES));
    let drained = shared.call(&format!("POST {node}"), Value::Null)?.unwrap_or_default();
    shared.count("Sandboxes moved", drained["moved"].as_array().map_or(0, Vec::len));
    while shared.call(&format!("DELETE {node}"), Value::Null)?.is_none() {
        sleep(THINK);
    }
    Ok(())
}

impl<'a> Cluster<'a> {
    fn start(host: &'a Host, tiny: &TinyGuest, shared: &'a Shared) -> Result<Self> {
        let namespaces: Vec<_> = (0..NODES).map(Namespace::make).collect::<Result<_>>()?;
        let node = |namespace: &Namespace| {
            let setup = Setup { namespace: Some(*namespace), ..setup_with_token(TOKEN)? };
            Daemon::start(host, Some(tiny.folder()), setup)
        };
        let nodes: Vec<_> = namespaces.iter().map(node).collect::<Result<_>>()?;
        nodes[0].boot_tiny_guest(tiny, MEMORY_MIB, TAG)?;
        let wires =
            (0..GATEWAYS).map(|_| nodes.iter().map(|it| Wire::to(it.client.url())).collect());
        let wires = wires.collect::<Result<_>>()?;
        let store = tempfile::tempdir()?;
        let mut cluster =
            Self { host, shared, gateways: Vec::new(), nodes, wires, namespaces, store };
        cluster.gateways =
            (0..GATEWAYS).map(|at| cluster.start_gateway(at)).collect::<Result<_>>()?;
        *shared.gateways.write().unwrap() =
            cluster.gateways.iter().map(|it| it.client.clone()).collect();
        let stored = cluster.store.path().join("tags").join(TAG);
        settle(HANG, || Ok((!stored.exists()).then(|| format!("the store lacks {TAG}"))))?;
        Ok(cluster)
    }

    fn start_gateway(&self, at: usize) -> Result<Gateway> {
        let nodes =
            self.wires[at].iter().enumerate().map(|(name, wire)| format!("{name}={}", wire.url));
        let timeout = format!("--node-timeout-secs={}", NODE_TIMEOUT_MS / 1000);
        let store = format!("--store=file://{}", self.store.path().display());
        Gateway::start(self.host, TOKEN, &Vec::from_iter(nodes.chain([timeout, store])), HANG)
    }

    fn strike(&mut self, rng: &mut Rng) -> Result<()> {
        let (gateway, node) = (rng.usize(..GATEWAYS), rng.usize(..NODES));
        let cut_for = Duration::from_millis(rng.u64(..2 * NODE_TIMEOUT_MS));
        let name = match rng.u8(..5) {
            0 => {
                self.gateways[gateway] = self.start_gateway(gateway)?;
                self.shared.gateways.write().unwrap()[gateway] =
                    self.gateways[gateway].client.clone();
                "Gateways killed"
            }
            1 => self.replace(node, |_, _| Ok(())).map(|()| "Daemons killed")?,
            2 => self.replace(node, Self::wipe).map(|()| "Disks lost")?,
            3 => {
                self.namespaces[node].set_cut(true)?;
                sleep(cut_for);
                self.namespaces[node].set_cut(false).map(|()| "Nodes cut off")?
            }
            _ => {
                self.wires[gateway][node].set_cut(true);
                sleep(cut_for);
                self.wires[gateway][node].set_cut(false);
                "Nodes cut from one gateway"
            }
        };
        self.shared.count(name, 1);
        Ok(())
    }

    fn replace(
        &mut self,
        node: usize,
        meanwhile: impl Fn(&Shared, &Path) -> Result<()>,
    ) -> Result<()> {
        kill_process(self.nodes[node].pid(), Signal::KILL)?;
        self.nodes[node].wait()?;
        meanwhile(self.shared, self.nodes[node].home())?;
        self.nodes[node].replace()?;
        self.wires.iter().for_each(|wires| wires[node].lead_to(self.nodes[node].client.url()));
        Ok(())
    }

    /// The VMMs' sockets stay, by which the next daemon ends them.
    fn wipe(shared: &Shared, home: &Path) -> Result<()> {
        for folder in ["running", "sandboxes", "ancestors"] {
            for file in fs::read_dir(home.join(folder)).into_iter().flatten() {
                let file = file?;
                if let Some(id) = file.file_name().to_string_lossy().strip_suffix(".json") {
                    shared.lost.lock().unwrap().insert(id.into());
                    fs::remove_file(file.path())?;
                }
            }
        }
        Ok(fs::remove_dir_all(home.join("store"))?)
    }

    /// A guest that is in two of a node's lists ran all the while between them, and so while the other
    /// nodes were listed.
    fn ensure_none_runs_twice(&self) -> Result<()> {
        let list = |node: &Daemon| {
            let all = node.client.sandboxes()?.into_iter();
            anyhow::Ok(Vec::from_iter(all.filter_map(|sandbox| Some((sandbox.id, sandbox.pid?)))))
        };
        let first = self.nodes.iter().map(list).collect::<Result<Vec<_>>>()?;
        for (at, node) in self.nodes.iter().enumerate() {
            for guest in list(node)?.into_iter().filter(|guest| first[at].contains(guest)) {
                let mut later = first[at + 1..].iter().flatten();
                ensure!(later.all(|(id, _)| *id != guest.0), "{} runs on two nodes", guest.0);
            }
        }
        Ok(())
    }

    /// Waits until the gateways have finished every move, and see every node as ready.
    fn recover(&self) -> Result<()> {
        let get =
            |client: &Client, path| anyhow::Ok(client.send("GET", path, "text/plain", b"")?.1);
        settle(HANG, || {
            for gateway in &self.gateways {
                if let Some(node) = gateway.client.nodes()?.iter().find(|it| it.status != "ready") {
                    let _ = gateway.client.undrain(&node.name);
                    return Ok(Some(format!("node {} is {}", node.name, node.status)));
                }
            }
            let moves = self.nodes.iter().map(|node| get(&node.client, "/v1/node/moves"));
            let left = moves.collect::<Result<Vec<_>>>()?.into_iter().find(|moves| moves != b"[]");
            Ok(left.map(|moves| format!("moves are left: {}", String::from_utf8_lossy(&moves))))
        })
    }

    fn ensure_nothing_leaks(&self) -> Result<()> {
        let gateway = &self.gateways[0].client;
        gateway.sandboxes()?.iter().try_for_each(|sandbox| gateway.kill(&sandbox.id))?;
        for snapshot in gateway.snapshots()? {
            gateway.delete_snapshot(&snapshot.tag, &DeleteQuery::default())?;
        }
        settle(HANG, || {
            let files = self.nodes.iter().map(|node| node.home().join("store/layers").read_dir());
            let left =
                files.collect::<Result<Vec<_>, _>>()?.into_iter().flatten().next().transpose()?;
            Ok(left.map(|file| format!("{} is left", file.path().display())))
        })
    }
}
