//! The ladder as one page that needs nothing else.

use serde_json::json;

use super::Trace;
use super::flows::End;

const PAGE: &str = include_str!("ladder.html");

impl Trace {
    /// A self-contained page. `title` and packet comments reach it only as text.
    pub fn html(&self, title: &str) -> String {
        let end = |end: End| json!({ "ip": end.ip, "qp": end.qp.map(|qp| qp.to_string()) });
        let rows = self.rows.rows.iter().map(|row| {
            json!({
                "omitted": row.omitted,
                "frame": row.number,
                "ms": row.time.as_secs_f64() * 1e3,
                "ends": self.ends(row).map(end),
                "back": self.flows.runs_back(row.flow, row.is_response()),
                "kind": row.kind,
                "label": row.label(),
                "fields": row.fields,
                "note": row.note,
            })
        });
        let flows = self
            .flows
            .active()
            .map(|flow| json!({ "ends": [end(flow.from), end(flow.to)], "tally": flow.tally }));
        let data = json!({
            "title": title,
            "summary": self.summary(),
            "flows": flows.collect::<Vec<_>>(),
            "rows": rows.collect::<Vec<_>>(),
            "omitted": self.rows.omitted,
        });
        // Without `<`, no text can end the script element that holds the data.
        PAGE.replacen("{{data}}", &data.to_string().replace('<', "\\u003c"), 1)
    }
}
