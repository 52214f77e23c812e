//! `build`.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use offshoot::{Config, Error, Tag};
use offshoot_api::client::Client;
use offshoot_api::types::{Accel, BuildRequest, Snapshot};
use offshoot_image::{Cache, Image, Recipe};

use crate::args::Build;
use crate::connect::Daemon;
use crate::home;
use crate::print::{Printer, time};
use crate::progress::Progress;

pub fn run(config: &Config, daemon: &Daemon, args: Build, out: Printer) -> Result<()> {
    let recipe = Recipe::find(&args.recipe)?;
    if args.prepare {
        return prepare(config, &recipe);
    }
    let tag = args.tag.map_or_else(|| default_tag(&args.recipe), Ok)?;
    let (client, started) = (daemon.connect()?, Instant::now());
    // The daemon checks this too, but only after minutes of fetching would have been spent here.
    if client.snapshots()?.iter().any(|other| other.tag == tag.as_str() && other.bootable) {
        bail!(Error::TagExists(tag));
    }
    let snapshot = build(config, &client, &recipe, tag.as_str())?;
    out.result(&snapshot, || format!("Built {tag} in {}\n", time(started.elapsed())))
}

pub fn build(config: &Config, client: &Client, recipe: &Recipe, tag: &str) -> Result<Snapshot> {
    // A daemon can prepare an image itself, unless it is in the emulated host, which has no network.
    // For one that shares this cache, doing it here lets the user follow it.
    if client.version()?.accel == Some(Accel::Emulated) || home::holder(&config.home).is_some() {
        prepare(config, recipe)?;
    }
    let _progress = Progress::starting("Booting and warming the guest");
    Ok(client.build(&BuildRequest { tag: tag.into(), recipe: recipe.text().into() })?)
}

fn prepare(config: &Config, recipe: &Recipe) -> Result<()> {
    let progress = Progress::default();
    Image::prepare(recipe, &Cache::new(config.cache.clone()), &|step| progress.begin(step))?;
    Ok(())
}

/// The built-in recipe's name, or that of the recipe's folder.
fn default_tag(recipe: &Path) -> Result<Tag> {
    let built_in = Recipe::built_in_names().any(|name| recipe.as_os_str() == name);
    let mut path = if built_in { recipe.into() } else { recipe.canonicalize()? };
    if !built_in && path.is_file() {
        path.pop();
    }
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.parse().context("the recipe's name cannot be a tag, so give one with --tag")
}
