//! Draws every device and its link in one grid.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use softhca_control::DeviceStatus;
use softhca_types::PortState;

use super::rows::{Item, Rates, Sample};

/// Four cells fit in 80 columns, so 64 devices take 16 lines.
const NARROW: u16 = 20;
const WIDE: u16 = 58;

pub(super) fn draw(frame: &mut Frame<'_>, area: Rect, sample: &Sample) {
    let rows = sample.rows(false);
    let devices = rows.iter().filter_map(|row| match sample.item(row) {
        Item::Device(device) => Some((device, row.rates)),
        Item::Process(_) | Item::Qp(_) => None,
    });
    let (count, lines) = (
        sample.status.devices.len(),
        usize::from(area.height.saturating_sub(1)).max(1),
    );
    let width = if count <= lines * usize::from(area.width / WIDE) {
        WIDE
    } else {
        NARROW
    };
    let columns = usize::from(area.width / width).max(1);
    let mut put = |column: usize, row: usize, line: Line<'_>| {
        let cell = Rect::new(
            area.x + column as u16 * width,
            area.y + row as u16,
            width - 1,
            1,
        );
        frame.render_widget(line, cell.intersection(area));
    };
    let header = cell(
        width,
        ["NODE", "TX", "RX", "Q", "STATE", "WAIT", "DROP", "CNP"].map(String::from),
    );
    let height = count.div_ceil(columns).min(lines);
    (0..count.div_ceil(height).min(columns))
        .for_each(|column| put(column, 0, header.as_str().bold().underlined().into()));
    for (at, (device, rates)) in devices.enumerate().take(height * columns) {
        put(at / height, 1 + at % height, line(width, device, rates));
    }
}

fn cell(width: u16, [name, tx, rx, queue, state, wait, drops, cnps]: [String; 8]) -> String {
    match width {
        NARROW => format!("{name:4.4}{tx:>5}{rx:>5}{queue:>5}"),
        _ => format!("{name:17.17}{tx:>5}{rx:>5}{queue:>5}{state:>8}{wait:>6}{drops:>5}{cnps:>5}"),
    }
}

fn line(width: u16, device: &DeviceStatus, rates: Rates) -> Line<'static> {
    let link = device.link.unwrap_or_default();
    let (state, style) = match device.state {
        _ if device.failed => ("FAILED", Style::new().red()),
        PortState::Down => ("DOWN", Style::new().red()),
        PortState::Active if link.paused => ("PAUSED", Style::new().yellow()),
        PortState::Active => ("ACTIVE", Style::new()),
    };
    // Names often differ only at their ends.
    let name = if width == NARROW {
        device.node[device.node.len().saturating_sub(4)..].to_owned()
    } else {
        format!("{} {}", device.node, device.name)
    };
    let [tx, rx, queue, drops, cnps] = [
        8 * rates.bytes_sent,
        8 * rates.bytes_received,
        link.queue_bytes,
        link.counters.port_xmit_discards,
        link.counters.np_cnp_sent,
    ]
    .map(short);
    let wait = format!("{:.1}s", link.counters.port_xmit_wait as f64 / 1e6);
    Line::styled(
        cell(
            width,
            [name, tx, rx, queue, state.into(), wait, drops, cnps],
        ),
        style,
    )
}

/// At most four characters.
fn short(count: u64) -> String {
    let power = count.checked_ilog10().unwrap_or(0) / 3;
    let (value, prefix) = (
        count as f64 / 1000_u64.pow(power) as f64,
        ["", "k", "M", "G", "T", "P", "E"][power as usize],
    );
    match count {
        0 => "-".into(),
        1000.. if value < 9.95 => format!("{value:.1}{prefix}"),
        _ => format!("{}{prefix}", value.floor()),
    }
}
