//! Management datagrams: through the parser, and into connections in every state.

use std::collections::HashSet;

use softhca_cm::Datagram;
use softhca_types::cm::*;
use softhca_types::{DeviceId, QpState};
use softhca_wire::mad::{IpCmHeader, MAD_LEN, Mad, Message};

use crate::Target;
use crate::cm_net::{A, B, Net, SERVER, addr, param};
use crate::input::{padded, record, records};

/// A MAD survives the wire, no event comes twice, and no connection outlives its channel for ever.
pub const MAD: Target = Target { check, seeds };

/// The kinds of record. `REPLAY` delivers a recent MAD, with some bytes overwritten.
const RAW: u8 = 0;
const REPLAY: u8 = 1;
const PROGRAM: u8 = 2;
const WAIT: u8 = 3;

struct Scene {
    net: Net,
    /// Nothing arrives unless the input says so.
    sent: Vec<Datagram>,
    /// The ids that the two programs know, the newest last.
    ids: [Vec<CmId>; 2],
    seen: HashSet<(CmId, u32)>,
}

fn check(input: &[u8]) -> bool {
    play(input).finish()
}

fn play(input: &[u8]) -> Scene {
    let mut scene = Scene::new();
    for (tag, body) in records(input) {
        let side = usize::from(tag >> 2 & 1);
        match tag & 3 {
            RAW => scene.deliver(side, body),
            REPLAY => scene.replay(body),
            PROGRAM => scene.program(side, padded(body)),
            _ => {
                let Net { cm, now, .. } = &mut scene.net;
                *now = cm.deadline().unwrap_or(*now).max(*now);
                cm.handle_timeout(*now);
            }
        }
        scene.collect();
    }
    scene
}

impl Scene {
    /// `B` listens for connections and for datagrams, and `A` has asked for both.
    fn new() -> Self {
        let mut net = Net::new();
        let spaces = [PortSpace::Udp, PortSpace::Tcp];
        let listeners = spaces.map(|space| net.listen(B, space, SERVER, 2));
        let callers = spaces.map(|space| net.resolve(space, SERVER));
        let ids = [callers.into(), listeners.into()];
        let mut scene = Self {
            net,
            sent: Vec::new(),
            ids,
            seen: HashSet::new(),
        };
        for id in callers {
            scene
                .call(
                    0,
                    Call::Connect {
                        id,
                        param: param(0xa0),
                    },
                )
                .unwrap();
        }
        scene.collect();
        scene
    }

    fn call(&mut self, side: usize, call: Call) -> Option<Answer> {
        let Net {
            cm, now, machine, ..
        } = &mut self.net;
        cm.call(*now, [A, B][side], call, machine).ok()
    }

    fn collect(&mut self) {
        while let Some(datagram) = self.net.cm.poll_transmit() {
            assert_eq!(Mad::parse(&datagram.mad.emit()).as_ref(), Ok(&datagram.mad));
            self.sent.push(datagram);
        }
    }

    fn deliver(&mut self, side: usize, bytes: &[u8]) {
        let Ok(mad) = Mad::parse(bytes) else { return };
        assert_eq!(Mad::parse(&mad.emit()).as_ref(), Ok(&mad));
        if let Message::Req(req) = &mad.message
            && let Ok((header, rest)) = IpCmHeader::parse(&req.private_data.0)
        {
            assert_eq!(IpCmHeader::parse(&header.emit(rest)), Ok((header, rest)));
        }
        let gids = ["127.0.0.1:0", SERVER].map(|text| addr(text).ip().into());
        let path = Path {
            sgid: gids[side],
            dgid: gids[1 - side],
            ..Path::default()
        };
        let datagram = Datagram {
            device: DeviceId(side as u16),
            path,
            mad,
            round: 0,
        };
        self.net.cm.handle_datagram(self.net.now, datagram);
    }

    fn replay(&mut self, body: &[u8]) {
        let [age, at] = padded(body).map(usize::from);
        let Datagram { device, mad, .. } = &self.sent[self.sent.len() - 1 - age % self.sent.len()];
        let (mut bytes, patch) = (mad.emit(), body.get(2..).unwrap_or_default());
        let length = patch.len().min(MAD_LEN - at);
        bytes[at..][..length].copy_from_slice(&patch[..length]);
        self.deliver(usize::from(device.0 == 0), &bytes);
    }

    /// A program takes its events, and then makes a call on one of its ids.
    fn program(&mut self, side: usize, [call, age]: [u8; 2]) {
        while let Some(Answer::Event(Event { kind, id, .. })) = self.call(side, Call::GetCmEvent) {
            assert!(
                self.seen.insert((id, kind as u32)),
                "a second {kind} on {id}"
            );
            if kind == EventKind::ConnectRequest {
                self.ids[side].push(id);
            }
            assert!(
                self.ids[side].contains(&id),
                "{kind} on the unknown id {id}"
            );
        }
        let Some(&id) = self.ids[side].iter().rev().nth(usize::from(age % 4)) else {
            return;
        };
        self.call(side, Call::QueryRoute { id });
        for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
            self.call(side, Call::InitQpAttr { id, state });
        }
        let call = match call % 6 {
            0 => Call::Accept {
                id,
                context: 2,
                param: param(0xb0),
            },
            1 => Call::Establish { id },
            2 => Call::Disconnect { id },
            3 => Call::Reject {
                id,
                reason: 0,
                private_data: vec![1],
            },
            4 => Call::Notify { id },
            _ => {
                self.ids[side].retain(|known| *known != id);
                self.seen.retain(|(known, _)| *known != id);
                Call::DestroyId { id }
            }
        };
        self.call(side, call);
    }

    fn finish(mut self) -> bool {
        for side in 0..2 {
            self.program(side, [4, 0]);
        }
        assert_nothing_lingers(self.net);
        !self.seen.is_empty()
    }
}

/// Once the channels are closed, time alone ends everything.
pub(crate) fn assert_nothing_lingers(mut net: Net) {
    for channel in [A, B] {
        net.cm.close_channel(net.now, channel);
    }
    net.deliver();
    assert!((0..100_000).any(|_| !net.step()), "the timers never end");
    assert!(net.cm.is_idle(), "{:?}", net.cm);
}

/// Exchanges that stop after each of their steps, and then meet each MAD of them again.
fn seeds() -> Vec<Vec<u8>> {
    let newest = || record(REPLAY, &[0, 0]);
    let program = |side: u8, call| record(PROGRAM | side << 2, &[call, 0]);
    let exchanges = [
        vec![
            newest(),
            program(1, 0),
            newest(),
            program(0, 1),
            newest(),
            program(0, 2),
            newest(),
            program(1, 2),
            newest(),
        ],
        vec![newest(), newest(), newest(), program(1, 3), newest()],
        vec![record(REPLAY, &[1, 0]), program(1, 0), newest()],
    ];
    let mut seeds = Vec::new();
    for steps in exchanges {
        let sent = play(&steps.concat()).sent;
        for done in 0..=steps.len() {
            for Datagram { device, mad, .. } in &sent {
                let again = record(RAW | u8::from(device.0 == 0) << 2, &mad.emit());
                seeds.push([steps[..done].concat(), again, record(WAIT, &[])].concat());
            }
        }
    }
    seeds
}
