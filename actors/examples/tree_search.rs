//! A beam search in which each node is a running guest.
//!
//! It looks for the steps that turn 1 into 100. A node's state is a Python variable and a file, and
//! neither is ever copied out: a child is a fork that takes one more step.

use futures_util::future::try_join_all;
use offshoot::{Command, Config, Error, Event, Recipe, Runtime, Sandbox};

const GOAL: i64 = 100;
const STEPS: [&str; 3] = ["x + 9", "x * 10", "x - 1"];
const BEAM: usize = 2;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let runtime = Runtime::start(Config::with_home(home.path())?).await?;
    let mut events = runtime.subscribe();
    let steps = search(&runtime).await;
    runtime.shutdown().await;
    print!("{}", steps.map_err(|error| error.to_string())?);

    let forks = std::iter::from_fn(|| events.try_next())
        .filter(|event| matches!(event, Event::Branched { .. }));
    println!("found with {} forks", forks.count());
    Ok(())
}

async fn search(runtime: &Runtime) -> Result<String, Error> {
    let python = runtime.build(&Recipe::find("python-numpy")?, "python".parse()?).await?;
    let mut frontier = python.spawn(1).await?;
    frontier[0].eval("x = 1").await?;
    loop {
        let mut children: Vec<_> = try_join_all(frontier.iter().map(expand)).await?.concat();
        children.sort_by_key(|(distance, _)| *distance);
        if let (0, best) = &children[0] {
            let steps = best.exec(Command::new(["cat", "/root/steps"])).await?;
            return Ok(String::from_utf8_lossy(&steps.stdout).into());
        }
        let mut children = children.into_iter().map(|(_, child)| child);
        let parents = std::mem::replace(&mut frontier, children.by_ref().take(BEAM).collect());
        for pruned in parents.into_iter().chain(children) {
            pruned.kill().await?;
        }
    }
}

/// A child for each step, with its distance from the goal.
async fn expand(node: &Sandbox) -> Result<Vec<(i64, Sandbox)>, Error> {
    let children = node.fork(STEPS.len()).await?.into_iter().zip(STEPS);
    try_join_all(children.map(async |(child, step)| {
        let code = format!(
            "x = {step}; print('{step} =', x, file=open('/root/steps', 'a')); abs({GOAL} - x)"
        );
        let distance = child.eval(code).await?.result.and_then(|text| text.parse().ok());
        Ok((distance.unwrap_or(i64::MAX), child))
    }))
    .await
}
