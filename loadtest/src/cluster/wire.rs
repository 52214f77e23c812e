//! The way from one gateway to one node, which can be cut. It is a relay on loopback.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use anyhow::Result;

/// Its threads last as long as the process.
#[derive(Clone)]
pub struct Wire {
    pub url: String,
    state: Arc<(Mutex<State>, Condvar)>,
}

struct State {
    node: String,
    is_cut: bool,
    bytes_to_node: u64,
}

impl Wire {
    pub fn to(node_url: &str) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let state = Mutex::new(State { node: String::new(), is_cut: false, bytes_to_node: 0 });
        let wire = Self {
            url: format!("http://{}", listener.local_addr()?),
            state: Arc::new((state, Condvar::new())),
        };
        wire.lead_to(node_url);
        let own = wire.clone();
        thread::spawn(move || {
            for gateway in listener.incoming().flatten() {
                // The node's link may be down, and then this takes a while.
                let own = own.clone();
                thread::spawn(move || own.connect(gateway));
            }
        });
        Ok(wire)
    }

    pub fn lead_to(&self, node_url: &str) {
        self.state.0.lock().unwrap().node = node_url.trim_start_matches("http://").into();
    }

    /// While it is cut, neither side hears anything, not even of the other's end. What was sent arrives afterwards.
    pub fn set_cut(&self, is_cut: bool) {
        self.state.0.lock().unwrap().is_cut = is_cut;
        self.state.1.notify_all();
    }

    pub fn bytes_to_node(&self) -> u64 {
        self.state.0.lock().unwrap().bytes_to_node
    }

    fn connect(&self, gateway: TcpStream) -> Result<()> {
        let address = self.state.0.lock().unwrap().node.clone();
        let node = TcpStream::connect(address)?;
        for (from, to, is_to_node) in
            [(gateway.try_clone()?, node.try_clone()?, true), (node, gateway, false)]
        {
            let wire = self.clone();
            to.set_nodelay(true)?;
            thread::spawn(move || wire.carry(from, to, is_to_node));
        }
        Ok(())
    }

    fn carry(&self, mut from: TcpStream, mut to: TcpStream, is_to_node: bool) {
        let ((state, changed), mut buffer) = (&*self.state, vec![0; 64 << 10]);
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            state.lock().unwrap().bytes_to_node += if is_to_node { len as u64 } else { 0 };
            drop(changed.wait_while(state.lock().unwrap(), |state| state.is_cut));
            if len == 0 || to.write_all(&buffer[..len]).is_err() {
                let _ = (to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both));
                return;
            }
        }
    }
}
