//! The state of a fabric as text.

use std::io::{self, Write};

use softhca_control::{DeviceStatus, ProcessStatus, QpStatus, QueueStatus, Status};
use softhca_types::{Counters, Culprit, Gid, Lid};

use softhca_daemon::log::printable;

pub(crate) fn show(out: &mut impl Write, status: &Status) -> io::Result<()> {
    let Status { pid, io, seed, .. } = status;
    let (wire, placement) = (status.wire.name(), status.placement.name());
    writeln!(
        out,
        "daemon {pid}: wire {wire}, placement {placement}, seed {seed}, {io}"
    )?;
    for device in &status.devices {
        show_device(out, device)?;
        for process in &device.processes {
            show_process(out, process)?;
            process.qps.iter().try_for_each(|qp| show_qp(out, qp))?;
        }
    }
    if !status.waits.is_empty() {
        writeln!(out, "\nWaiting:")?;
    }
    (status.waits.iter())
        .try_for_each(|wait| writeln!(out, "  {}: {}", who(&wait.process), printable(&wait.text)))
}

/// Such as `./app (pid 4411)`.
pub(crate) fn who(process: &Culprit) -> String {
    let program = process.command.split(' ').next().unwrap_or_default();
    let name = printable(process.label.as_deref().unwrap_or(program));
    let pid = process.pid.map(|pid| format!(" (pid {pid})"));
    format!("{name}{}", pid.unwrap_or_default())
}

pub(crate) fn show_device(out: &mut impl Write, device: &DeviceStatus) -> io::Result<()> {
    let DeviceStatus {
        name,
        node,
        state,
        active_mtu,
        ..
    } = device;
    let failed = if device.failed { "FAILED, " } else { "" };
    let (profile, link) = (device.profile.escape_debug(), device.link_layer.name());
    write!(
        out,
        "\n{name} on node {node}: {failed}{state}, profile {profile}, {link}, MTU {active_mtu}"
    )?;
    if device.lid != Lid(0) {
        write!(out, ", LID {}", device.lid)?;
    }
    let gids = (device.gids.iter().enumerate()).filter(|(_, gid)| **gid != Gid::ZERO);
    let gids = Vec::from_iter(gids.map(|(index, gid)| format!("[{index}] {}", gid.ip())));
    writeln!(
        out,
        "\n  GIDs {}\n  {}",
        gids.join(", "),
        traffic(&device.counters)
    )?;
    let Some(link) = device.link else {
        return Ok(());
    };
    let rate = link.rate.map_or("no limit".into(), |rate| {
        format!("{} Mb/s", rate as f64 / 1e6)
    });
    let (paused, counters) = (if link.paused { ", PAUSED" } else { "" }, link.counters);
    writeln!(
        out,
        "  link: {rate}{paused}, {} bytes queued for it; paused for {} µs, {} discarded, {} CNPs sent and {} handled",
        link.queue_bytes,
        counters.port_xmit_wait,
        counters.port_xmit_discards,
        counters.np_cnp_sent,
        counters.rp_cnp_handled
    )
}

pub(crate) fn show_process(out: &mut impl Write, process: &ProcessStatus) -> io::Result<()> {
    let pid = process
        .pid
        .map_or("in another PID namespace".to_owned(), |pid| pid.to_string());
    let label = (process.label.as_ref()).map(|label| format!(", label {label:?}"));
    writeln!(
        out,
        "  process {pid}{}: {:?}",
        label.unwrap_or_default(),
        process.command
    )?;
    let objects = (process.objects.iter()).map(|(kind, count)| format!("{count} {kind}, "));
    writeln!(
        out,
        "    {}{}",
        String::from_iter(objects),
        traffic(&process.counters)
    )
}

pub(crate) fn show_qp(out: &mut impl Write, qp: &QpStatus) -> io::Result<()> {
    let QpStatus {
        qpn,
        qp_type,
        state,
        sq_psn,
        rq_psn,
        unacknowledged_psn,
        ..
    } = qp;
    let peer = (qp.peer).map(|peer| format!(" to QP {} at {}", peer.qpn, peer.gid.ip()));
    let (peer, traffic) = (peer.unwrap_or_default(), traffic(&qp.counters));
    writeln!(out, "    QP {qpn} {qp_type} {state}{peer}: {traffic}")?;
    write!(out, "      send: {}; next PSN {sq_psn}", queue(&qp.send))?;
    if qp_type.is_reliable() && unacknowledged_psn != sq_psn {
        write!(out, ", unacknowledged from {unacknowledged_psn}")?;
    }
    let recv = (qp.srq).map_or_else(|| queue(&qp.recv), |srq| format!("from SRQ {srq}"));
    writeln!(out, "\n      recv: {recv}; expects PSN {rq_psn}")
}

fn queue(queue: &QueueStatus) -> String {
    let QueueStatus {
        depth,
        posted,
        fetched,
        completed,
        retired,
        cq,
    } = queue;
    let used = posted.saturating_sub(*retired);
    let cq = cq.map(|cq| format!("; CQ {} holds {}/{}", cq.handle, cq.pending, cq.depth));
    format!(
        "{used}/{depth} slots, posted {posted}, fetched {fetched}, completed {completed}, retired {retired}{}",
        cq.unwrap_or_default()
    )
}

/// Totals, and only those kinds of trouble that there were.
fn traffic(counters: &Counters) -> String {
    let mut text = format!(
        "sent {} bytes in {} packets, received {} in {}",
        counters.bytes_sent,
        counters.packets_sent,
        counters.bytes_received,
        counters.packets_received
    );
    for (count, what) in [
        (counters.retransmits, "retransmitted"),
        (counters.packets_dropped, "dropped"),
        (counters.timeouts, "time-outs"),
        (counters.naks_sent, "NAKs"),
        (counters.rnr_naks_sent, "RNR NAKs"),
        (counters.error_completions, "error completions"),
    ] {
        if count > 0 {
            text += &format!(", {count} {what}");
        }
    }
    text
}
