//! A stranger's Dockerfile, ignore file or recipe.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    offshoot_image::fuzz::dockerfile(text);
    let _ = offshoot_image::Recipe::parse("recipe.toml", text).map_err(|error| error.to_string());
});
