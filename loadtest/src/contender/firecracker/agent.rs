//! Offshoot's agent, through Firecracker's vsock socket.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, bail, ensure};
use offshoot_agent::frame;
use offshoot_agent::protocol::{
    AGENT_PORT, Eval, Evaluation, Refresh, Reply, Request, WallClock, Warm,
};

use crate::daemon::HANG;

pub struct Agent(BufReader<UnixStream>);

impl Agent {
    pub fn connect(socket: &Path) -> Result<Self> {
        let mut stream = UnixStream::connect(socket)?;
        stream.set_read_timeout(Some(HANG))?;
        stream.write_all(format!("CONNECT {AGENT_PORT}\n").as_bytes())?;
        let (mut stream, mut line) = (BufReader::new(stream), String::new());
        stream.read_line(&mut line)?;
        ensure!(line.starts_with("OK "), "Firecracker's guest refused a connection");
        Ok(Self(stream))
    }

    fn call(&mut self, request: &Request) -> Result<Reply> {
        frame::write(self.0.get_ref(), request)?;
        loop {
            match frame::read(&mut self.0)? {
                Reply::Stdout(_) | Reply::Stderr(_) => {}
                Reply::Refused(why) => bail!("the agent refused: {why}"),
                reply => return Ok(reply),
            }
        }
    }

    /// As Offshoot does before it saves a new guest.
    pub fn warm(mut self, warm: Warm) -> Result<()> {
        self.call(&Request::Refresh(Refresh {
            clock: WallClock { since_epoch: SystemTime::UNIX_EPOCH.elapsed()?, at: None },
            entropy: std::array::from_fn(|_| fastrand::u8(..)),
            hostname: "firecracker".into(),
            reseed: true,
            env: Vec::new(),
            online: true,
            was_linked: false,
            mounts: Vec::new(),
        }))?;
        let has_interpreter = warm.interpreter.is_some();
        self.call(&Request::Warm(warm))?;
        if has_interpreter {
            self.eval("[0]")?;
        }
        // The guest hangs up too, so that no child has to clear the connection away.
        self.0.get_ref().shutdown(std::net::Shutdown::Write)?;
        let _ = self.0.fill_buf();
        Ok(())
    }

    pub fn eval(&mut self, code: &str) -> Result<String> {
        let eval = Eval { code: code.into(), timeout: HANG / 2, output_limit: 1 << 20 };
        match self.call(&Request::Eval(eval))? {
            Reply::Evaluated(Evaluation { result: Some(result), .. }) => Ok(result),
            reply => bail!("{code} gave {reply:?}"),
        }
    }
}
