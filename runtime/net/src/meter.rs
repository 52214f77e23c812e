//! Counting a connection's bytes, and holding a sandbox to its bandwidth.

use std::io;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::Instant;

const BYTES_PER_MEGABIT: u64 = 125_000;
/// A connection moves this share of a second's bytes at a time, and a sandbox can save up as much.
const TURNS_PER_SECOND: u32 = 50;
const COPY_LEN: usize = 16 << 10;

/// One direction of all of a sandbox's connections.
pub(crate) struct Bandwidth {
    /// It is 0 if there is no limit.
    bytes_per_second: AtomicU64,
    /// When the bytes that have passed are paid for.
    free_at: Mutex<Instant>,
}

impl Bandwidth {
    pub fn unlimited() -> Self {
        Self { bytes_per_second: 0.into(), free_at: Mutex::new(Instant::now()) }
    }

    pub fn set(&self, mbps: Option<u32>) {
        let rate = u64::from(mbps.unwrap_or(0)) * BYTES_PER_MEGABIT;
        self.bytes_per_second.store(rate, Ordering::Relaxed);
    }
}

/// One direction of one connection.
#[derive(Clone, Copy)]
pub(crate) struct Meter<'a> {
    pub bandwidth: &'a Bandwidth,
    pub count: &'a AtomicU64,
}

#[derive(Clone, Copy)]
pub(crate) struct Meters<'a> {
    pub outward: Meter<'a>,
    pub inward: Meter<'a>,
}

impl Meter<'_> {
    /// Waits until bytes may pass, and returns how many of `wanted`.
    pub async fn turn(self, wanted: usize) -> usize {
        loop {
            let rate = self.bandwidth.bytes_per_second.load(Ordering::Relaxed);
            if rate == 0 {
                return wanted;
            }
            let free_at = *self.bandwidth.free_at.lock().unwrap();
            if free_at <= Instant::now() {
                return wanted.min((rate / u64::from(TURNS_PER_SECOND)) as usize);
            }
            tokio::time::sleep_until(free_at).await;
        }
    }

    pub fn note(self, bytes: usize) {
        self.count.fetch_add(bytes as u64, Ordering::Relaxed);
        let rate = self.bandwidth.bytes_per_second.load(Ordering::Relaxed);
        if rate > 0 {
            let earliest = Instant::now() - Duration::from_secs(1) / TURNS_PER_SECOND;
            let mut free_at = self.bandwidth.free_at.lock().unwrap();
            *free_at = earliest.max(*free_at) + Duration::from_secs_f64(bytes as f64 / rate as f64);
        }
    }

    /// Returns at the end of `from`.
    pub async fn copy(
        self,
        from: &mut (impl AsyncRead + Unpin),
        to: &mut (impl AsyncWrite + Unpin),
    ) -> io::Result<()> {
        let mut buffer = vec![0; COPY_LEN];
        loop {
            let len = from.read(&mut buffer).await?;
            if len == 0 {
                return Ok(());
            }
            let mut rest = &buffer[..len];
            while !rest.is_empty() {
                let (part, later) = rest.split_at(self.turn(rest.len()).await);
                self.note(part.len());
                to.write_all(part).await?;
                rest = later;
            }
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::sync::LazyLock;

    use futures_util::future::try_join_all;

    use super::*;

    pub fn free() -> Meters<'static> {
        static BANDWIDTH: LazyLock<Bandwidth> = LazyLock::new(Bandwidth::unlimited);
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let meter = Meter { bandwidth: &BANDWIDTH, count: &COUNT };
        Meters { outward: meter, inward: meter }
    }

    #[tokio::test(start_paused = true)]
    async fn connections_share_the_bandwidth_and_save_none_up_while_idle() {
        let (bandwidth, count) = (Bandwidth::unlimited(), AtomicU64::new(0));
        let meter = Meter { bandwidth: &bandwidth, count: &count };
        bandwidth.set(Some(8));
        tokio::time::sleep(Duration::from_secs(60)).await;
        let send = async |_| {
            meter.copy(&mut tokio::io::repeat(7).take(100_000), &mut tokio::io::sink()).await
        };

        let began = Instant::now();
        try_join_all((0..100).map(send)).await.unwrap();
        let limited = began.elapsed();
        bandwidth.set(None);
        try_join_all((0..100).map(send)).await.unwrap();

        assert!((9.9..10.1).contains(&limited.as_secs_f64()), "{limited:?}");
        assert_eq!((began.elapsed(), count.into_inner()), (limited, 20_000_000));
    }
}
