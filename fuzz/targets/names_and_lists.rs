//! Names of hosts, images and snapshots, and the lists of an image's users and a mirror's packages.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    offshoot_net::fuzz::address(text);
    offshoot_registry::fuzz::address(text);
    let _ = text.parse::<offshoot_pack::Remote>().map(|remote| remote.to_string());
    let _ = text.parse::<offshoot_store::Tag>();
    offshoot_image::fuzz::accounts(text);
    offshoot_image::fuzz::package_lists(text);
});
