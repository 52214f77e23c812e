//! The speed of a guest's network and of its file transfers, and what a link costs a spawn.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use offshoot_api::types::{Network, Sandbox, SpawnRequest};

use crate::daemon::TAG;
use crate::measure::{Bench, timed};
use crate::report::Report;

/// Spawns are short and their times are spread, so each repeat is this many pairs.
const PAIRS_PER_REPEAT: usize = 5;

impl Bench<'_> {
    pub fn links(&self, report: &mut Report) -> Result<()> {
        eprintln!("Measuring a spawn with a link and without...");
        let spawn = |egress: &str| {
            let asked = Instant::now();
            let child =
                self.spawn_with(Network { egress: Some(egress.into()), ..Network::default() })?;
            let took = asked.elapsed();
            self.client.kill(&child.id)?;
            anyhow::Ok(took)
        };
        let often = Bench { repeats: self.repeats * PAIRS_PER_REPEAT, ..*self };
        let [with, without] = often.medians(|| Ok([spawn("public")?, spawn("none")?]))?;
        report.add("Spawn with a link / without", with.div_duration_f64(without), "x");
        Ok(())
    }

    pub fn transfers(&self, mib: u16, report: &mut Report) -> Result<()> {
        eprintln!("Measuring transfers of {mib} MiB...");
        let len = u64::from(mib) << 20;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let port = listener.local_addr()?.port();
        std::thread::spawn(move || serve(&listener, len));
        let allow = Some(vec![format!("127.0.0.1:{port}")]);
        let child = self.spawn_with(Network { allow, ..Network::default() })?;
        self.expect(&child, "import _socket; block = bytearray(1 << 20); 0", "0")?;
        let connect = format!("s = _socket.socket(); s.connect(('10.42.0.1', {port}))");
        let send = format!(
            "{connect}; [s.sendall(block) for _ in range({mib})]; s.shutdown(1); int(s.recv(99))"
        );
        let receive = format!("{connect}; s.shutdown(1); sum(iter(lambda: s.recv_into(block), 0))");

        let times = self.medians(|| {
            let write = || {
                let written =
                    self.client.write_file(&child.id, "/root/file", io::repeat(7).take(len))?;
                ensure!(written.size == len, "the file has {} bytes", written.size);
                Ok(())
            };
            let read = || {
                let read = io::copy(
                    &mut self.client.read_file(&child.id, "/root/file")?,
                    &mut io::sink(),
                )?;
                ensure!(read == len, "{read} bytes of the file came");
                Ok(())
            };
            Ok([
                timed(|| self.expect(&child, &send, &len.to_string()))?,
                timed(|| self.expect(&child, &receive, &len.to_string()))?,
                timed(write)?,
                timed(read)?,
            ])
        })?;
        let names = [
            "Network: from the guest",
            "Network: to the guest",
            "File: to the guest",
            "File: from the guest",
        ];
        for (name, time) in names.into_iter().zip::<[Duration; 4]>(times) {
            report.add(name, f64::from(mib) / time.as_secs_f64(), "MiB/s");
        }
        Ok(self.client.kill(&child.id)?)
    }

    fn spawn_with(&self, network: Network) -> Result<Sandbox> {
        let request = SpawnRequest { network: Some(network), ..SpawnRequest::new(Some(TAG), 1) };
        self.client.spawn(&request)?.pop().context("no child came")
    }
}

/// Tells each client how much it sent. One that sent nothing gets `len` bytes.
fn serve(listener: &TcpListener, len: u64) -> io::Result<()> {
    loop {
        let (mut stream, _) = listener.accept()?;
        match io::copy(&mut io::BufReader::with_capacity(1 << 20, &stream), &mut io::sink())? {
            0 => (0..len >> 20).try_for_each(|_| stream.write_all(&[7; 1 << 20]))?,
            heard => stream.write_all(heard.to_string().as_bytes())?,
        }
        stream.shutdown(Shutdown::Write)?;
    }
}
