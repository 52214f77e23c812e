//! Finding a new snapshot's working set, by watching two children do what every child does first.
//!
//! They are never given a link or a mount, so nothing that they do reaches beyond them.

use std::sync::Arc;

use offshoot_agent::protocol::{Eval, Reply, Request};
use offshoot_store::Contents;
use offshoot_vmm::client::Launch;
use offshoot_vmm::working_set::{Pages, WorkingSet};

use super::start::{draft, failure, in_time};
use super::{CallError, Channel, Lease, OUTPUT_LIMIT, Plan, RESTORE_LIMIT, Services, StartPoint};
use crate::model::{Command, Result, lift};

/// It differs from the build's, so that the guest rewrites its files as a real child does.
const HOSTNAME: &str = "sb-rehearsal";

/// The same contents, with their working set.
pub async fn rehearse(
    services: &Arc<Services>,
    plan: &Plan,
    point: StartPoint,
) -> Result<Contents> {
    let lease = point.lease().await?;
    // The first shows roughly where to look.
    let rough = watch(services, plan, &lease, Pages::new()).await?;
    let exact = watch(services, plan, &lease, rough.touched.clone()).await?;
    let machine =
        offshoot_vmm::with_working_set(&lease.point.contents.machine, exact.shared_with(&rough));
    Ok(Contents { machine: machine.map_err(lift)?.into(), ..lease.point.contents.clone() })
}

async fn watch(
    services: &Arc<Services>,
    plan: &Plan,
    lease: &Lease,
    watched: Pages,
) -> Result<WorkingSet> {
    let (_draft, private_disk) = draft(services).await?;
    let (vmm, _events, started) = in_time(async {
        let built = services.spawner.fork().await?.build(lease.shape()).await?;
        lease.load_into(built, watched).await?.run(Launch::plain(private_disk)).await
    })
    .await?;
    let channel = Channel::open(&vmm, lease.point.agent_protocol)?;
    if let Err(why) = first_calls(channel, &plan.refresh(started, HOSTNAME)?).await {
        return Err(failure(&vmm, &why).await);
    }
    let touched = vmm.touched(started, lease.memory.map.pages()).await;
    vmm.kill().await;
    touched.map_err(lift)
}

/// An error is in words.
async fn first_calls(mut channel: Channel, refresh: &Request) -> Result<(), String> {
    let refreshed = channel.carry_out(refresh, RESTORE_LIMIT).await;
    refreshed.map_err(|why| format!("cannot refresh it: {why}"))?;
    let failed = |error: CallError| error.to_string();
    let eval = Eval { code: "[0.5]".into(), timeout: RESTORE_LIMIT, output_limit: OUTPUT_LIMIT };
    let answer = channel.call(&Request::Eval(eval), RESTORE_LIMIT).await.map_err(failed)?;
    // Without an interpreter, a child's first call is a command.
    if let Reply::Refused(_) = answer.reply {
        let exec = Command::new(["sh", "-c", "true"]).into_request(RESTORE_LIMIT, OUTPUT_LIMIT);
        let exec = Request::Exec(exec.map_err(|error| error.to_string())?);
        channel.call(&exec, RESTORE_LIMIT).await.map_err(failed)?;
    }
    Ok(())
}
