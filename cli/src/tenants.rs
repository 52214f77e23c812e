//! `tenant` and `share`.

use std::path;

use anyhow::Result;
use offshoot::Tag;
use offshoot_api::types::{Quota, Tenant, TenantRequest};

use crate::args::{Limit, TenantFlags, TenantVerb, network};
use crate::connect::Daemon;
use crate::print::{Printer, age, lines, table};
use crate::sandboxes::for_each;

pub fn run(daemon: &Daemon, verb: TenantVerb, out: Printer) -> Result<()> {
    let client = daemon.connect()?;
    match verb {
        TenantVerb::Create(flags) => {
            let tenant = client.create_tenant(&request(flags, Quota::default())?)?;
            out.result(&tenant, || lines([&tenant.name]))
        }
        TenantVerb::Update(flags) => {
            let old = client.tenant(flags.name.as_str())?;
            let tenant = client.update_tenant(&old.name, &request(flags, old.quota)?)?;
            out.result(&tenant, || lines([&tenant.name]))
        }
        TenantVerb::Ls => {
            let all = client.tenants()?;
            let header = ["NAME", "SANDBOXES", "MEMORY MIB", "STORE MIB", "KEYS"];
            out.result(&all, || table(header, all.iter().map(row)))
        }
        TenantVerb::Show { name } => {
            let tenant = client.tenant(name.as_str())?;
            out.result(&tenant, || describe(&tenant))
        }
        TenantVerb::Key { name } => {
            let key = client.create_key(name.as_str())?;
            eprintln!("This is the token of {}. It cannot be shown again.", key.id);
            out.result(&key, || lines([&key.token]))
        }
        TenantVerb::Revoke { name, key } => {
            for_each(&[key], out, |key| client.revoke_key(name.as_str(), key))
        }
        TenantVerb::Rm { names, force } => {
            for_each(&names, out, |name| client.delete_tenant(name, force))
        }
    }
}

pub fn share(daemon: &Daemon, tag: &Tag, shared: bool, out: Printer) -> Result<()> {
    let snapshot = daemon.connect()?.set_shared(tag.as_str(), shared)?;
    out.result(&snapshot, || lines([&snapshot.tag]))
}

fn request(flags: TenantFlags, old: Quota) -> Result<TenantRequest> {
    let or = |limit: Option<Limit>, old| limit.map_or(old, |Limit(new)| new);
    let seconds = |limit: Option<Limit>| limit.map(|Limit(secs)| secs.unwrap_or(0));
    let folders = flags.folder.iter().map(|dir| Ok(path::absolute(dir)?.display().to_string()));
    let folders: Vec<_> = folders.collect::<Result<_>>()?;
    Ok(TenantRequest {
        name: Some(flags.name.to_string()),
        quota: Some(Quota {
            sandboxes: or(flags.sandboxes, old.sandboxes),
            memory_mib: or(flags.memory_mib, old.memory_mib),
            store_mib: or(flags.store_mib, old.store_mib),
        }),
        default_ttl_secs: seconds(flags.default_ttl_secs),
        max_ttl_secs: seconds(flags.max_ttl_secs),
        network: Some(network(flags.egress, flags.allow, flags.deny)),
        folders: Some(folders).filter(|folders| flags.no_folders || !folders.is_empty()),
        may_build: flags.may_build,
    })
}

fn row(Tenant { name, quota, used, keys, .. }: &Tenant) -> [String; 5] {
    let of = |used: u64, most: Option<u64>| {
        most.map_or(used.to_string(), |most| format!("{used} of {most}"))
    };
    [
        name.clone(),
        of(used.sandboxes, quota.sandboxes),
        of(used.memory_mib, quota.memory_mib),
        of(used.store_mib, quota.store_mib),
        keys.len().to_string(),
    ]
}

fn describe(tenant: &Tenant) -> String {
    let ([name, sandboxes, memory, store, _], network) = (row(tenant), &tenant.network);
    let seconds = |secs: Option<u64>| secs.map_or("none".into(), |secs| format!("{secs} s"));
    let egress = network.egress.iter().chain(network.allow.iter().chain(&network.deny).flatten());
    let fields = [
        ("name", name),
        ("sandboxes", sandboxes),
        ("memory MiB", memory),
        ("store MiB", store),
        ("default ttl", seconds(tenant.default_ttl_secs)),
        ("longest ttl", seconds(tenant.max_ttl_secs)),
        ("egress", Vec::from_iter(egress.cloned()).join(" ")),
        ("may build", tenant.may_build.to_string()),
    ];
    let folders = tenant.folders.iter().map(|folder| ("folder", folder.clone()));
    let keys = tenant.keys.iter();
    let keys = keys.map(|key| ("key", format!("{}, {} old", key.id, age(key.created_at_unix))));
    lines(fields.into_iter().chain(folders).chain(keys).map(|(name, it)| format!("{name:12} {it}")))
}
