//! The frames between the host and the agent, in both directions.
#![no_main]

use offshoot_agent::frame;
use offshoot_agent::protocol::{Input, Reply, Request, folder};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = frame::read::<Reply>(bytes);
    let _ = (
        frame::decode::<Request>(bytes),
        frame::decode::<Input>(bytes),
        frame::decode::<folder::Answer>(bytes),
    );
    if let Ok(reply) = frame::decode::<Reply>(bytes) {
        frame::read::<Reply>(&frame::encode(&reply).unwrap()[..]).unwrap();
    }
});
