//! The device, TCP and the machine's limits, measured in turn so that they can be compared.

mod device;
mod footprint;
mod limits;
mod sharing;
mod targets;
mod tcp;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use device::{Fabric, Kind, Stream};
use serde::Serialize;
use sharing::Probe;
pub(crate) use targets::{Bound, TARGETS};

/// The size of a message when bandwidth is measured.
const BIG: usize = 64 * 1024;

/// How long one measure runs.
const TIME: Duration = Duration::from_millis(400);

/// One thing to measure. Its name ends in its unit.
pub(crate) struct Measure {
    pub(crate) name: &'static str,
    run: fn() -> Result<f64>,
}

macro_rules! measures {
    ($($name:ident => $value:expr,)+) => {
        pub(crate) const MEASURES: &[Measure] = &[$(Measure { name: stringify!($name), run: || Ok($value) }),+];
    };
}

const UDP: &[&str] = &["--wire=udp"];

measures! {
    tcp_lat_us => tcp::latency()?,
    tcp_bw_GBps => gigabytes(tcp::message_rate()?),
    limit_model_lat_us => limits::model_latency()?,
    limit_two_copies_GBps => gigabytes(limits::batched_copies()?),
    limit_descriptor_GBps => gigabytes(limits::descriptor_copies()?),
    limit_memcpy_GBps => gigabytes(limits::memcpy()?),
    limit_copies_and_udp_GBps => 1e-9 / (1.0 / (limits::batched_copies()? * BIG as f64) + 1.0 / limits::segmented_udp()?),
    limit_datagrams_Mps => limits::datagrams()? / 1e6,
    send_lat_us => Fabric::start(&[])?.latency(Kind::Send, 0)?,
    write_lat_us => Fabric::start(&[])?.latency(Kind::Write, 0)?,
    read_lat_us => Fabric::start(&[])?.latency(Kind::Read, 0)?,
    atomic_lat_us => Fabric::start(&[])?.latency(Kind::Atomic, 0)?,
    inline_lat_us => Fabric::start(&[])?.latency(Kind::Inline, 0)?,
    udp_send_lat_us => Fabric::start(UDP)?.latency(Kind::Send, 0)?,
    beside_10000_idle_lat_us => Fabric::start(&[])?.latency(Kind::Send, 10_000)?,
    write_bw_GBps => gigabytes(Fabric::start(&[])?.rate(Stream::of(Kind::Write))?),
    read_bw_GBps => gigabytes(Fabric::start(&[])?.rate(Stream::of(Kind::Read))?),
    send_bw_GBps => gigabytes(Fabric::start(&[])?.rate(Stream::of(Kind::Send))?),
    udp_write_bw_GBps => gigabytes(Fabric::start(UDP)?.rate(Stream::of(Kind::Write))?),
    descriptor_write_bw_GBps => gigabytes(Fabric::without_process_vm()?.rate(Stream::of(Kind::Write))?),
    shared_write_bw_GBps => gigabytes(Fabric::start(&[])?.rate(Stream { shared: true, ..Stream::of(Kind::Write) })?),
    lossy_write_bw_GBps => gigabytes(Fabric::start(&["--seed=1", "--fault=drop,p=0.01"])?.rate(Stream::of(Kind::Write))?),
    watched_write_bw_GBps => gigabytes(Fabric::start(&["--fault=drop,qp_type=ud,optional"])?.rate(Stream::of(Kind::Write))?),
    qps_1000_write_bw_GBps => gigabytes(Fabric::start(&[])?.rate(Stream { qps: 1000, ..Stream::of(Kind::Write) })?),
    qps_100_write_bw_GBps => gigabytes(Fabric::start(&[])?.rate(Stream { qps: 100, ..Stream::of(Kind::Write) })?),
    quiet_write_us => Fabric::start(&[])?.beside_stream(Probe::Write, 0)?.micros,
    write_beside_1_qp_us => Fabric::start(&[])?.beside_stream(Probe::Write, 1)?.micros,
    write_beside_100_qps_us => Fabric::start(&[])?.beside_stream(Probe::Write, 100)?.micros,
    write_beside_1000_qps_us => Fabric::start(&[])?.beside_stream(Probe::Write, 1000)?.micros,
    disturbed_1_qp_GBps => gigabytes(Fabric::start(&[])?.beside_stream(Probe::Write, 1)?.stream),
    disturbed_100_qps_GBps => gigabytes(Fabric::start(&[])?.beside_stream(Probe::Write, 100)?.stream),
    disturbed_1000_qps_GBps => gigabytes(Fabric::start(&[])?.beside_stream(Probe::Write, 1000)?.stream),
    quiet_verb_us => Fabric::start(&[])?.beside_stream(Probe::Verb, 0)?.micros,
    verb_beside_100_qps_us => Fabric::start(&[])?.beside_stream(Probe::Verb, 100)?.micros,
    four_sleeping_pairs_GBps => gigabytes(Fabric::start(&[])?.sleeping_pairs(4)?),
    paced_to_5_Gbps => 8.0 * gigabytes(Fabric::start(&[])?.rate(Stream { mbps: Some(5000), ..Stream::of(Kind::Write) })?),
    capped_at_1_Gbps => 8.0 * gigabytes(Fabric::start(&[])?.rate(Stream { limit_kbps: 1_000_000, ..Stream::of(Kind::Write) })?),
    small_write_Mps => Fabric::start(&[])?.rate(Stream { bytes: 8, ..Stream::of(Kind::Write) })? / 1e6,
    small_send_Mps => Fabric::start(&[])?.rate(Stream { bytes: 8, ..Stream::of(Kind::Send) })? / 1e6,
    inline_in_cqe_Mps => Fabric::scattering_to_cqe()?.rate(Stream { bytes: 8, ..Stream::of(Kind::Inline) })? / 1e6,
    connect_pair_us => Fabric::start(&[])?.connect_time()?,
    idle_qp_KiB => footprint::idle_qp()?,
    idle_daemon_MiB => footprint::idle_daemon()?,
    idle_wakeups_per_s => footprint::idle_wakeups()?,
    start_ms => footprint::start()?,
}

/// What the runs of one measure gave.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

/// Runs each measure once, `runs` times over, so that a change in the machine meets them all.
pub(crate) fn run(
    chosen: &[&Measure],
    runs: u32,
    mut progress: impl FnMut(),
) -> Result<BTreeMap<&'static str, Spread>> {
    let mut values = vec![Vec::new(); chosen.len()];
    for _ in 0..runs {
        for (measure, values) in chosen.iter().zip(&mut values) {
            values.push((measure.run)().context(measure.name)?);
            progress();
        }
    }
    let spreads = values.into_iter().map(|mut values| Spread {
        median: median(&mut values),
        min: values[0],
        max: values[values.len() - 1],
    });
    Ok(chosen
        .iter()
        .map(|measure| measure.name)
        .zip(spreads)
        .collect())
}

/// Sorts the values.
fn median(values: &mut [f64]) -> f64 {
    values.sort_unstable_by(f64::total_cmp);
    values[values.len() / 2]
}

fn gigabytes(big_messages_per_second: f64) -> f64 {
    big_messages_per_second * BIG as f64 / 1e9
}

/// How often per second `body` runs.
fn rate(mut body: impl FnMut() -> Result<()>) -> Result<f64> {
    let (start, mut count) = (Instant::now(), 0.0);
    while start.elapsed() < TIME {
        (0..16).try_for_each(|_| body())?;
        count += 16.0;
    }
    Ok(count / start.elapsed().as_secs_f64())
}

/// The median time of `body` in microseconds. It is given a count from 1.
fn median_time(mut body: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let (start, mut times) = (Instant::now(), Vec::new());
    while start.elapsed() < TIME {
        let before = Instant::now();
        body(times.len() as u64 + 1)?;
        times.push(before.elapsed().as_secs_f64() * 1e6);
    }
    Ok(median(&mut times))
}

/// Runs `other` on a thread beside `main`. `other` must return once its argument says so.
fn beside<T>(
    other: impl FnOnce(&dyn Fn() -> bool) -> Result<()> + Send,
    main: impl FnOnce() -> Result<T>,
) -> Result<T> {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let thread = scope.spawn(|| other(&|| done.load(Relaxed)));
        let result = main();
        done.store(true, Relaxed);
        thread
            .join()
            .map_err(|_| anyhow!("the other end panicked"))?
            .and(result)
    })
}
