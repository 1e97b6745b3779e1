//! Draws the view.

use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{self, Block, Borders, Paragraph, RenderDirection, Sparkline, Table, Wrap};
use softhca_control::{QpStatus, QueueStatus};
use softhca_types::{PortState, QpState};

use super::View;
use super::rows::{Item, Row};
use crate::status;
use softhca_daemon::log::printable;

/// The columns after the name, each with its width and the terminal's width from which it shows.
const COLUMNS: [(&str, u16, u16); 11] = [
    ("STATE", 6, 0),
    ("TX/s", 7, 0),
    ("RX/s", 7, 0),
    ("PKT/s", 6, 90),
    ("SQ", 9, 0),
    ("RQ", 9, 0),
    ("CQ", 11, 105),
    ("RETX", 5, 0),
    ("DROP", 5, 70),
    ("NAK", 5, 115),
    ("RNR", 5, 96),
];

/// More rules than this are only counted.
const MAX_RULES: usize = 6;

pub(super) fn draw(frame: &mut Frame<'_>, view: &mut View) {
    let is_roomy = frame.area().height >= 20;
    let rules = match view.sample.rules.len().min(MAX_RULES) {
        count @ 1.. if frame.area().height >= 14 && !view.shows_links => count as u16 + 2,
        _ => 0,
    };
    // The least height fits most rows, so that the table stays still as the selection moves.
    let (text, Rect { width, height, .. }) = (detail(view), frame.area());
    let needed = text.line_count(width).min((height / 3).into()) as u16;
    let detail = needed.max(if width >= 100 { 5 } else { 7 });
    let [graph, detail] = if is_roomy { [2, detail] } else { [0, 0] };
    let heights = [
        Length(1),
        Length(graph),
        Fill(1),
        Length(detail),
        Length(rules),
        Length(1),
    ];
    let [title, graph, table, detail, rules, keys] = Layout::vertical(heights).areas(frame.area());

    let fabric = &view.sample.status;
    let facts = format!(
        " daemon {}, wire {}, {}, sending {}/s",
        fabric.pid,
        fabric.wire.name(),
        fabric.io,
        scaled(view.sample.throughput(), "B"),
    );
    let paused = if view.paused { "  PAUSED" } else { "" };
    let line = ["softhca top".bold(), facts.into(), paused.yellow().bold()];
    frame.render_widget(Line::from_iter(line), title);
    let history = view.history.iter().take(graph.width.into()).copied();
    let history = Sparkline::default().data(history).cyan();
    frame.render_widget(history.direction(RenderDirection::RightToLeft), graph);
    if view.shows_links {
        super::links::draw(frame, table.union(detail), &view.sample);
        return frame.render_widget(
            "q quit   l processes   TX, RX: bits a second   Q: bytes in the switch".dim(),
            keys,
        );
    }
    draw_table(frame, table, view);
    frame.render_widget(text, detail);
    draw_rules(frame, rules, view);
    let order = if view.by_traffic { "age" } else { "traffic" };
    let help = format!("q quit   ↑↓ select   s sort by {order}   l links   space pause");
    frame.render_widget(help.dim(), keys);
}

/// Only the rows that fit are made, since there may be many thousands.
fn draw_table(frame: &mut Frame<'_>, area: Rect, view: &mut View) {
    view.page = usize::from(area.height.saturating_sub(1)).max(1);
    let lowest = view.selected.saturating_sub(view.page - 1);
    let highest = view.selected.min(view.rows.len().saturating_sub(view.page));
    view.scroll = view.scroll.min(highest).max(lowest);

    let shown = COLUMNS.map(|(.., from)| area.width >= from);
    let line = |name: Line<'static>, cells: [Line<'static>; 11]| {
        let cells = cells.into_iter().zip(shown).filter(|(_, shows)| *shows);
        let cells = cells.map(|(cell, _)| cell.right_aligned());
        widgets::Row::new([name].into_iter().chain(cells))
    };
    let rows = view.rows.iter().enumerate().skip(view.scroll);
    let rows = rows.take(view.page).map(|(place, row)| {
        let item = view.sample.item(row);
        let line = line(name(&item), cells(&item, row));
        match place == view.selected {
            true => line.reversed(),
            false => line,
        }
    });
    let widths = COLUMNS.iter().zip(shown).filter(|(_, shows)| *shows);
    let widths = widths.map(|((_, width, _), _)| Length(*width));
    let header = line("NAME".into(), COLUMNS.map(|(title, ..)| title.into()));
    let table = Table::new(rows, [Fill(1)].into_iter().chain(widths));
    frame.render_widget(table.header(header.bold().underlined()), area);
}

fn name(item: &Item<'_>) -> Line<'static> {
    match item {
        Item::Device(device) => format!("{} (node {})", device.name, device.node)
            .bold()
            .into(),
        Item::Process(process) => {
            let pid = process.pid.map_or("?".into(), |pid| pid.to_string());
            let name = printable(process.label.as_ref().unwrap_or(&process.command));
            format!(" {pid} {name}").into()
        }
        Item::Qp(QpStatus {
            qpn, qp_type, peer, ..
        }) => {
            let peer = peer.map(|peer| format!(" → {} {}", peer.qpn, peer.gid.ip()));
            format!("  {qp_type} {qpn}{}", peer.unwrap_or_default()).into()
        }
    }
}

fn cells(
    item: &Item<'_>,
    Row {
        counters, rates, ..
    }: &Row,
) -> [Line<'static>; 11] {
    let styled = |text: String, style: Style| Line::styled(text, style);
    let (good, odd, bad) = (
        Style::new().green(),
        Style::new().yellow(),
        Style::new().red(),
    );
    let state = match item {
        Item::Device(device) if device.failed => styled("FAILED".into(), bad),
        Item::Device(device) => match device.state {
            PortState::Active => styled(device.state.to_string(), good),
            PortState::Down => styled(device.state.to_string(), bad),
        },
        Item::Process(_) => Line::default(),
        Item::Qp(qp) => match qp.state {
            QpState::Rts => styled(qp.state.to_string(), good),
            QpState::Err | QpState::Sqe => styled(qp.state.to_string(), bad),
            _ => styled(qp.state.to_string(), odd),
        },
    };
    let fill = |used: u64, depth: u32, when_full| {
        let text = format!("{}/{}", scaled(used, ""), scaled(depth.into(), ""));
        let is_full = depth > 0 && used >= depth.into();
        styled(text, if is_full { when_full } else { Style::new() })
    };
    let used = |queue: &QueueStatus| queue.posted.saturating_sub(queue.retired);
    let [send, recv, cq] = match item {
        Item::Qp(qp) => {
            let cqs = [qp.send.cq, qp.recv.cq].into_iter().flatten();
            let fullest = cqs.max_by_key(|cq| cq.pending);
            [
                fill(used(&qp.send), qp.send.depth, odd),
                match qp.srq {
                    Some(srq) => format!("SRQ {srq}").into(),
                    None => fill(used(&qp.recv), qp.recv.depth, Style::new()),
                },
                fullest.map_or_else(Line::default, |cq| fill(cq.pending.into(), cq.depth, bad)),
            ]
        }
        _ => Default::default(),
    };
    let amount = |count: u64, unit: &str, style: Style| match count {
        0 => styled("-".into(), Style::new().dim()),
        _ => styled(scaled(count, unit), style),
    };
    [
        state,
        amount(rates.bytes_sent, "B", Style::new()),
        amount(rates.bytes_received, "B", Style::new()),
        amount(rates.packets, "", Style::new()),
        send,
        recv,
        cq,
        amount(
            counters.retransmits,
            "",
            if rates.retransmits > 0 { bad } else { odd },
        ),
        amount(counters.packets_dropped, "", odd),
        amount(counters.naks_sent, "", odd),
        amount(counters.rnr_naks_sent, "", odd),
    ]
}

/// What `softhca status` says about the selected row.
fn detail(view: &View) -> Paragraph<'static> {
    let mut text = Vec::new();
    let _ = match view
        .rows
        .get(view.selected)
        .map(|row| view.sample.item(row))
    {
        Some(Item::Device(device)) => status::show_device(&mut text, device),
        Some(Item::Process(process)) => status::show_process(&mut text, process),
        Some(Item::Qp(qp)) => status::show_qp(&mut text, qp),
        None => Ok(()),
    };
    Paragraph::new(String::from_utf8_lossy(&text).trim().to_owned())
        .wrap(Wrap { trim: true })
        .block(divider(String::new()))
}

fn draw_rules(frame: &mut Frame<'_>, area: Rect, view: &View) {
    let rules = &view.sample.rules;
    let rows = rules.iter().map(|(rule, rate)| {
        let text = [&rule.name, &rule.rule.to_string()].map(|text| printable(text).to_string());
        let counts = [rule.matched, rule.hits, *rate].map(|count| scaled(count, ""));
        let row = widgets::Row::new(text.into_iter().chain(counts));
        match (rule.ended, rate) {
            (true, _) => row.dim(),
            (_, 0) => row,
            _ => row.yellow(),
        }
    });
    let widths: [Constraint; 5] = [Length(14), Fill(1), Length(7), Length(6), Length(6)];
    let header = widgets::Row::new(["FAULT", "RULE", "MATCHED", "HITS", "HITS/s"]);
    let title = match rules.len().saturating_sub(MAX_RULES) {
        0 => String::new(),
        more => format!("`softhca fault list` has {more} more "),
    };
    let table = Table::new(rows, widths).header(header.bold());
    frame.render_widget(table.block(divider(title)), area);
}

fn divider(title: String) -> Block<'static> {
    let block = Block::new().borders(Borders::TOP).title(title);
    block.border_style(Style::new().dim())
}

/// At most five characters before the unit, with decimal prefixes.
fn scaled(count: u64, unit: &str) -> String {
    if count < 10_000 {
        return format!("{count}{unit}");
    }
    let (mut value, mut prefixes) = (count as f64 / 1e3, "kMGTPE".chars());
    while value >= 999.5 {
        value /= 1e3;
        prefixes.next();
    }
    let decimals = [9.995, 99.95]
        .iter()
        .filter(|limit| value < **limit)
        .count();
    format!("{value:.decimals$}{}{unit}", prefixes.next().unwrap_or('?'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_stay_short() {
        let counts = [
            9_999,
            10_000,
            99_960,
            999_499,
            999_500,
            1_234_567_890,
            u64::MAX,
        ];
        assert_eq!(
            counts.map(|count| scaled(count, "")),
            ["9999", "10.0k", "100k", "999k", "1.00M", "1.23G", "18.4E"]
        );
    }
}
