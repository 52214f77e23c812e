//! Names that one gateway at a time may hold. A claim ends unless it is renewed, so a gateway that has
//! died holds nothing up for long.

use std::collections::HashMap;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

pub const CLAIM_LIFETIME: Duration = Duration::from_secs(15);

/// While a sandbox's claim is held, its calls wait.
pub fn sandbox_claim(id: &str) -> String {
    format!("sandbox:{id}")
}

/// For each name, its holder and the end of the claim.
#[derive(Default)]
pub struct Claims(watch::Sender<HashMap<String, (String, Instant)>>);

impl Claims {
    /// Takes or renews it, once nobody else has it.
    pub async fn take(&self, name: &str, holder: &str) {
        let take = |all: &mut HashMap<String, (String, Instant)>| {
            let now = Instant::now();
            all.retain(|_, (_, end)| *end > now);
            let is_free = all.get(name).is_none_or(|(other, _)| other == holder);
            if is_free {
                all.insert(name.into(), (holder.into(), now + CLAIM_LIFETIME));
            }
            is_free
        };
        while !self.0.send_if_modified(take) {
            self.until_free(name).await;
        }
    }

    pub fn release(&self, name: &str, holder: &str) {
        self.0.send_if_modified(|all| {
            all.get(name).is_some_and(|(other, _)| other == holder) && all.remove(name).is_some()
        });
    }

    pub async fn until_free(&self, name: &str) {
        let mut all = self.0.subscribe();
        loop {
            let end = all.borrow_and_update().get(name).map(|(_, end)| *end);
            let Some(end) = end.filter(|end| *end > Instant::now()) else { return };
            let _ = timeout_at(end, all.changed()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_claim_keeps_others_waiting_until_its_holder_releases_it_or_it_ends() {
        let claims = Claims::default();
        let take = |holder| claims.take("tag:a", holder).now_or_never().is_some();

        assert!(take("first") && take("first") && !take("second"));
        claims.release("tag:a", "second");
        assert!(!take("second"));
        claims.release("tag:a", "first");
        assert!(take("second") && !take("first"));
        claims.0.send_modify(|all| all.get_mut("tag:a").unwrap().1 = Instant::now());
        assert!(take("first"));
    }
}
