//! The routes that start, use and end sandboxes.

use std::time::Duration;

use offshoot::{Code, Command, Runtime, Sandbox, SandboxStatus, SpawnOptions};
use serde_json::value::RawValue;
use warp::Reply;
use warp::http::StatusCode;

use super::refusal::{Outcome, Refusal, json};
use super::request::unfit;
use super::snapshots::unix_seconds;
use crate::types::{self, EvalReply, EvalRequest, ExecReply, ExecRequest, Pong, SpawnRequest};

/// forkd's clients expect the field. Nothing listens there.
const GUEST_ADDR: &str = "10.42.0.2:8888";

pub async fn list(runtime: &Runtime) -> Outcome {
    describe_all(StatusCode::OK, &runtime.sandboxes().await?)
}

pub fn get(sandbox: &Sandbox) -> Outcome {
    Ok(json(StatusCode::OK, &describe(sandbox)))
}

pub async fn spawn(runtime: &Runtime, request: SpawnRequest) -> Outcome {
    let tag = request.snapshot_tag.as_ref().ok_or_else(|| unfit("missing field `snapshot_tag`"))?;
    let (tag, count, options) = (tag.parse()?, request.n, options(request)?);
    describe_all(
        StatusCode::CREATED,
        &runtime.snapshot(&tag).await?.spawn_with(count, options).await?,
    )
}

pub async fn fork(sandbox: &Sandbox, request: SpawnRequest) -> Outcome {
    describe_all(StatusCode::CREATED, &sandbox.fork_with(request.n, options(request)?).await?)
}

pub async fn kill(sandbox: &Sandbox) -> Outcome {
    sandbox.kill().await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

pub async fn logs(sandbox: &Sandbox) -> Outcome {
    Ok(text(sandbox.logs().await?).into_response())
}

pub async fn ping(sandbox: &Sandbox) -> Outcome {
    let pong = sandbox.ping().await?;
    let numpy_version = pong.numpy_version.unwrap_or_else(|| "not-installed".into());
    let agent_lang = pong.language.unwrap_or_else(|| "none".into());
    // The agent is PID 1, and no snapshot is taken before its warm-up is done.
    Ok(json(
        StatusCode::OK,
        &Pong { pong: true, numpy_version, pid: 1, agent_lang, warmup_ready: true },
    ))
}

pub async fn exec(sandbox: &Sandbox, request: ExecRequest) -> Outcome {
    let mut command = Command::new(request.args).timeout(Duration::from_secs(request.timeout_secs));
    command =
        request.env.into_iter().flatten().fold(command, |c, (name, value)| c.env(name, value));
    command = request.cwd.into_iter().fold(command, Command::cwd);
    command = request.user.into_iter().fold(command, Command::user);
    let output = sandbox.exec(command.stdin(request.stdin.unwrap_or_default())).await?;
    let reply = ExecReply {
        stdout: text(output.stdout),
        stderr: text(output.stderr),
        exit_code: output.exit_code,
        timed_out: output.timed_out,
        truncated: output.truncated,
    };
    Ok(json(StatusCode::OK, &reply))
}

pub async fn eval(sandbox: &Sandbox, request: EvalRequest) -> Outcome {
    let done = sandbox
        .eval(Code::new(request.code).timeout(Duration::from_secs(request.timeout_secs)))
        .await?;
    let reply = EvalReply {
        exit_code: done.error.is_some().into(),
        result: done.result,
        error: done.error,
        value: done.value_json.and_then(|value| RawValue::from_string(value).ok()),
        stdout: text(done.stdout),
        stderr: text(done.stderr),
        timed_out: done.timed_out,
        truncated: done.truncated,
    };
    Ok(json(StatusCode::OK, &reply))
}

fn options(request: SpawnRequest) -> Result<SpawnOptions, Refusal> {
    let unsupported = [
        (
            request.restart.is_some_and(|policy| policy != "never"),
            r#"restart: only "never" is supported"#,
        ),
        (
            request.network.is_some_and(|network| network.egress != "none"),
            r#"network: only egress "none" is supported"#,
        ),
        (request.mounts.is_some_and(|mounts| !mounts.is_empty()), "mounts are not supported"),
    ];
    if let Some((_, why)) = unsupported.into_iter().find(|(asked, _)| *asked) {
        return Err(Refusal::bad_request(why));
    }
    let mut options = SpawnOptions::default().reseed(request.reseed.unwrap_or(true));
    options =
        request.env.into_iter().flatten().fold(options, |o, (name, value)| o.env(name, value));
    options =
        request.labels.into_iter().flatten().fold(options, |o, (name, value)| o.label(name, value));
    options =
        request.ttl_secs.map(Duration::from_secs).into_iter().fold(options, SpawnOptions::ttl);
    Ok(request.memory_limit_mib.into_iter().fold(options, SpawnOptions::memory_limit_mib))
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into())
}

fn describe_all(status: StatusCode, sandboxes: &[Sandbox]) -> Outcome {
    Ok(json(status, &sandboxes.iter().map(describe).collect::<Vec<_>>()))
}

fn describe(sandbox: &Sandbox) -> types::Sandbox {
    let info = sandbox.info();
    types::Sandbox {
        id: info.id.to_string(),
        snapshot_tag: info.snapshot_tag.to_string(),
        netns: None,
        guest_addr: GUEST_ADDR.into(),
        created_at_unix: unix_seconds(info.created_at),
        pid: info.pid,
        memory_limit_mib: info.memory_limit_mib,
        has_branched: info.branch_count > 0,
        branch_count: info.branch_count,
        last_branch_memory_path: None,
        status: if info.status == SandboxStatus::Running { "running" } else { "failed" }.into(),
        restarts: 0,
        error: info.error,
        labels: info.labels,
    }
}
