//! Opening a home: its store, its records, and the sandboxes that an earlier runtime left.

use std::path::Path;
use std::sync::Arc;

use offshoot_folder::Allowed;
use offshoot_net::Vault;
use offshoot_store::{Listed, Store};
use offshoot_vmm::jail::{MissingWall, missing_walls};

use crate::guest::{NodeFence, Services, Tenancy};
use crate::lifecycle::{InitialState, recover};
use crate::model::{Config, Error, Result, lift};
use crate::records::{Records, import};
use crate::support::blocking;

/// What makes a home a tenant's.
pub struct Tenanted {
    pub tenancy: Arc<Tenancy>,
    pub administrator: Arc<Services>,
}

pub struct OpenHome {
    pub tenanted: Option<Tenanted>,
    pub config: Config,
    pub store: Store,
    pub records: Records,
    pub vault: Arc<Vault>,
    pub allowed: Arc<Allowed>,
    pub fence: Option<Arc<NodeFence>>,
    pub snapshots: Vec<Listed>,
    pub sandboxes: Vec<InitialState>,
}

/// Layers are reclaimed before the store is swept, and no VMM is ended before that has succeeded.
pub async fn open(config: &Config, tenanted: Option<Tenanted>) -> Result<OpenHome> {
    let home = config.home.clone();
    if config.require_walls && tenanted.is_none() {
        let home = home.clone();
        blocking(move || ensure_all_walls(&home)).await?;
    }
    let issuer = tenanted.as_ref().map(|tenanted| Arc::clone(&tenanted.administrator.vault));
    let (mut store, snapshots, records, vault, found) = blocking(move || {
        let (mut store, mut snapshots) = Store::open_unswept(&home.join("store")).map_err(lift)?;
        let records = Records::open(&home)?;
        let mut found = records.load()?;
        import(&home, &records, store.store(), &mut snapshots, &mut found)?;
        if found.has_damage {
            store.keep_found_layers();
        }
        let vault = Vault::open(home.join("secrets")).map_err(lift)?;
        let vault = Arc::new(issuer.into_iter().fold(vault, Vault::with_authority_of));
        Ok((store, snapshots, records, vault, found.records.into_values().collect()))
    })
    .await?;
    let (allowed, own) = match &tenanted {
        Some(Tenanted { tenancy, administrator }) => {
            for published in snapshots.iter().filter_map(|(_, found)| found.as_ref().ok()) {
                tenancy.store_anyway(&[&published.memory, &published.disk]);
            }
            let host = Arc::clone(&administrator.host_allowed);
            (Arc::clone(&host), Arc::new(tenancy.allowed(&host)))
        }
        None => {
            let allowed = Allowed::new(&config.allowed_paths, &[&config.home, &config.cache]);
            let allowed = Arc::new(allowed.map_err(lift)?);
            (Arc::clone(&allowed), allowed)
        }
    };
    let fence = match &tenanted {
        Some(tenanted) => tenanted.administrator.fence.clone(),
        None => config.is_fenced.then(|| NodeFence::create(&config.home)).transpose()?,
    };
    let mut recovered = recover(&records, found, &mut store, &own).await?;
    let store = blocking(move || store.sweep().map_err(lift)).await?;
    records.sockets.keep_all(false);
    recovered.end_leftovers().await;
    let (config, sandboxes) = (config.clone(), recovered.sandboxes);
    Ok(OpenHome { tenanted, config, store, records, vault, allowed, fence, snapshots, sandboxes })
}

fn ensure_all_walls(home: &Path) -> Result<()> {
    let missing = missing_walls(home);
    if missing.is_empty() {
        return Ok(());
    }
    let (names, fixes) = MissingWall::describe(&missing);
    Err(Error::InvalidInput(format!(
        "all walls are required, and VMMs would lack {names}; {fixes}"
    )))
}
