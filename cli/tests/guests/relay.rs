//! A relay between a gateway and a node, by which a test places a fault at one request.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use crate::support::*;

pub enum Verdict {
    Pass,
    /// Nothing more goes this way, and the connection stays open.
    Stall,
    Close,
}

/// Gives a URL that leads to `node`. `judge` sees each piece that goes either way, and may take its time.
pub fn relay(node: &Daemon, judge: impl Fn(&str) -> Verdict + Send + Sync + 'static) -> String {
    let (listener, judge) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(judge));
    let url = format!("http://{}", listener.local_addr().unwrap());
    let address = node.client.url().trim_start_matches("http://").to_string();
    thread::spawn(move || {
        for near in listener.incoming().flatten() {
            let Ok(far) = TcpStream::connect(&address) else { return };
            for (from, to) in [(&near, &far), (&far, &near)] {
                let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let judge = Arc::clone(&judge);
                thread::spawn(move || pass_on(from, to, &*judge));
            }
        }
    });
    url
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, judge: &impl Fn(&str) -> Verdict) {
    let mut piece = vec![0; 64 << 10];
    while let Ok(len @ 1..) = from.read(&mut piece) {
        match judge(&String::from_utf8_lossy(&piece[..len])) {
            Verdict::Pass if to.write_all(&piece[..len]).is_ok() => {}
            Verdict::Stall => return,
            _ => break,
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
