//! Warms a Python guest, gives it a thought, and forks three children that each finish it their way.

use offshoot::{Command, Config, Error, Recipe, Runtime};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let runtime = Runtime::start(Config::with_home(home.path())?).await?;
    let result = explore(&runtime).await;
    runtime.shutdown().await;
    result.map_err(|error| error.to_string().into())
}

async fn explore(runtime: &Runtime) -> Result<(), Error> {
    let python = runtime.build(&Recipe::find("python-numpy")?, "python".parse()?).await?;
    let source = python.spawn(1).await?.remove(0);
    source.eval("x = np.arange(3)").await?;
    source.exec(Command::shell("echo draft > /root/notes")).await?;

    for (factor, child) in (1..).zip(source.fork(3).await?) {
        let answer = child.eval(format!("x *= {factor}; x, open('/root/notes').read()")).await?;
        println!("{}: {}", child.id(), answer.result.or(answer.error).unwrap_or_default());
    }
    Ok(())
}
