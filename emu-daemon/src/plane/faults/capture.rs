//! The captures that are running.

use std::fs::File;
use std::time::SystemTime;

use softhca_capture::{DROPPED, Recorder};
use softhca_fault::{Action, Book, Verdict};
use softhca_hca::Transmit;
use softhca_types::{Refusal, RunId};

use super::tap::Path;
use crate::plane::Fabric;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct CaptureId(u64);

struct Capture {
    id: CaptureId,
    /// Only the packets to and from this run's processes.
    run: Option<RunId>,
    recorder: Recorder,
}

#[derive(Default)]
pub(super) struct Captures {
    list: Vec<Capture>,
    last_id: CaptureId,
    datagram: Vec<u8>,
}

impl Captures {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub(super) fn record(
        &mut self,
        path: &Path,
        transmit: &Transmit,
        verdict: &Verdict,
        book: &Book,
    ) {
        let involves = |run| path.ends.iter().any(|end| end.party().runs.contains(&run));
        let wanted = |capture: &&mut Capture| {
            !capture.recorder.has_stopped() && capture.run.is_none_or(involves)
        };
        for capture in self.list.iter_mut().filter(wanted) {
            let envelope = transmit.route.envelope();
            self.datagram.clear();
            transmit.packet.emit(&envelope, &mut self.datagram);
            if let Some(damage) = verdict.damage {
                damage.inflict(&mut self.datagram[transmit.packet.headers.opcode.header_len()..]);
            }
            capture.recorder.record(
                SystemTime::now(),
                envelope,
                &self.datagram,
                comment(verdict, book).as_deref(),
            );
            if capture.recorder.has_stopped() {
                tracing::warn!(
                    run = capture.run.map(|run| run.0),
                    "the capture has stopped, because its file takes no more"
                );
            }
        }
    }

    pub(super) fn flush(&mut self) {
        self.list
            .iter_mut()
            .for_each(|capture| capture.recorder.flush());
    }
}

fn comment(verdict: &Verdict, book: &Book) -> Option<String> {
    let remarks = verdict
        .hits
        .iter()
        .filter_map(|&id| book.rule(id))
        .map(|rule| {
            let done = match rule.action() {
                Action::Drop(_) | Action::Partition(_) => DROPPED,
                Action::Duplicate => "duplicated",
                Action::Reorder(_) => "reordered",
                Action::Delay(_) | Action::Rate(_) => "delayed",
                Action::Corrupt(_) => "corrupted",
                Action::Hold => "held",
                _ => "marked",
            };
            format!("{done} by {rule}")
        });
    remarks.reduce(|first, next| format!("{first}; {next}"))
}

impl Fabric {
    pub(crate) fn start_capture(
        &mut self,
        file: File,
        run: Option<RunId>,
    ) -> Result<CaptureId, Refusal> {
        let recorder =
            Recorder::new(file).map_err(|error| Refusal::io("start the capture", error))?;
        let captures = &mut self.faults.captures;
        captures.last_id.0 += 1;
        let id = captures.last_id;
        captures.list.push(Capture { id, run, recorder });
        self.apply_rules();
        Ok(id)
    }

    /// The caller finishes the recorder, since that waits for the disk.
    pub(crate) fn end_capture(&mut self, id: CaptureId) -> Option<Recorder> {
        let mut capture = self
            .faults
            .captures
            .list
            .extract_if(.., |capture| capture.id == id)
            .next()?;
        capture.recorder.flush();
        Some(capture.recorder)
    }
}
