//! A device with regions of every kind and two connected QPs, whose every copy is watched.

use std::ops::Range;
use std::time::Duration;

use softhca_control::Verb;
use softhca_hca::{Piece, TransferKind, Transmit};
use softhca_queue::*;
use softhca_sim::{Client, PlainMemory, QueuePair, Shape, Sim, address, config};
use softhca_types::*;
use softhca_wire::Packet;

pub(crate) const TYPES: [QpType; 4] = [QpType::Rc, QpType::Uc, QpType::Ud, QpType::XrcSend];
pub(crate) const MTU: usize = 256;
const REGION: u64 = 2048;
/// Keys are random, so an input names one by this number plus its [`Area`].
const KEY_NAMES: u32 = 0x4b45_5900;

/// The regions, with a gap after each, and a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Area {
    Open,
    ReadOnly,
    ZeroBased,
    /// Has no remote rights, but windows can be bound to it.
    Local,
    OtherPd,
    Deregistered,
    /// Of type 2, and meant for the middle of `Local`.
    Window,
}

impl Area {
    pub(crate) const ALL: [Self; 7] = [
        Self::Open,
        Self::ReadOnly,
        Self::ZeroBased,
        Self::Local,
        Self::OtherPd,
        Self::Deregistered,
        Self::Window,
    ];

    pub(crate) fn range(self) -> Range<u64> {
        if self == Self::Window {
            let Range { start, end } = Self::Local.range();
            return start + REGION / 4..end - REGION / 4;
        }
        let start = PlainMemory::BASE + (2 * self as u64 + 1) * REGION;
        start..start + REGION
    }

    /// What an input calls its first byte and its key.
    pub(crate) fn name(self) -> Remote {
        let is_zero_based = self == Self::ZeroBased;
        Remote {
            addr: if is_zero_based { 0 } else { self.range().start },
            rkey: Key(KEY_NAMES + self as u32),
        }
    }

    /// What seeds aim at: the end of each area, and one byte past that of a region and a window.
    pub(crate) fn aims() -> impl Iterator<Item = Aim> {
        let ends = Self::ALL.map(|area| (area, 0)).into_iter();
        ends.chain([(Self::Open, 1), (Self::Window, 1)])
            .map(|(area, past)| {
                let Remote { addr, rkey } = area.name();
                Aim {
                    end: addr + area.range().count() as u64 + past,
                    rkey,
                }
            })
    }

    fn access(self) -> Access {
        let all = Access::LOCAL_WRITE | Access::REMOTE | Access::FLUSH_GLOBAL;
        match self {
            Self::ReadOnly => Access::REMOTE_READ,
            Self::ZeroBased => all | Access::ZERO_BASED,
            Self::Local => Access::LOCAL_WRITE | Access::MW_BIND,
            _ => all,
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Aim {
    end: u64,
    pub(crate) rkey: Key,
}

impl Aim {
    pub(crate) fn last(self, bytes: u32) -> Remote {
        Remote {
            addr: self.end - u64::from(bytes),
            rkey: self.rkey,
        }
    }
}

/// Panics unless a copy keeps to these areas.
pub(crate) fn assert_within(allowed: &[Area], kind: TransferKind, piece: &Piece) {
    let (reads, end) = (
        matches!(kind, TransferKind::Read { .. }),
        piece.address + u64::from(piece.length),
    );
    let allows = |area: &Area| {
        area.range().start <= piece.address
            && end <= area.range().end
            && (reads || *area != Area::ReadOnly)
    };
    assert!(allowed.iter().any(allows), "{kind:?} of {piece:x?}");
    assert!(
        !matches!(kind, TransferKind::Atomic(_)) || piece.address.is_multiple_of(8),
        "unaligned: {piece:x?}"
    );
}

pub(crate) struct Victim {
    pub(crate) sim: Sim,
    pub(crate) ends: [QueuePair; 2],
    /// The first end's peer.
    pub(crate) peer: Gid,
    pd: Handle,
    window: Handle,
    /// By area.
    pub(crate) keys: Vec<Key>,
    /// The wr_id of the next send and the next receive. They are even and odd.
    next_ids: [u64; 2],
    /// The least that the next completion of each may have.
    due_ids: [u64; 2],
    /// Whether the first end's rings have been spared, so that its completions mean something.
    pub(crate) is_orderly: bool,
}

impl Victim {
    /// `setup` chooses the transport, whether copies finish later, whether the first end's peer
    /// is another host or the second end, and whether receives go to SRQs.
    pub(crate) fn new(setup: u8, watch: fn(TransferKind, &Piece)) -> Self {
        let mut config = FabricConfig {
            wire: Wire::Udp,
            ..config(2, 0)
        };
        config.devices[0].config.public_addresses.push(address(0));
        let mut sim = Sim::new(config);
        sim.memory.allocate(2 * Area::ALL.len() * REGION as usize);
        (sim.memory.is_slow, sim.memory.watch) = (setup & 4 != 0, Some(watch));
        let client = Client::open(&mut sim, Sim::hello(0, "server")).unwrap();
        let [pd, other_pd] = [(); 2].map(|()| client.create(&mut sim, Verb::AllocPd).unwrap());
        let mut keys = Vec::new();
        for &area in &Area::ALL[..Area::Window as usize] {
            let pd = if area == Area::OtherPd { other_pd } else { pd };
            let region = client
                .register(&mut sim, pd, area.range().start, REGION, area.access())
                .unwrap();
            if area == Area::Deregistered {
                client
                    .destroy(&mut sim, ObjectKind::Mr, region.handle)
                    .unwrap();
            }
            keys.push(region.key);
        }
        let window = client
            .create_keyed(
                &mut sim,
                Verb::AllocMw {
                    pd,
                    mw_type: MwType::Type2,
                },
            )
            .unwrap();
        keys.push(window.key);
        let peer = if setup & 8 == 0 {
            client.gid
        } else {
            std::net::IpAddr::from([192, 0, 2, 2]).into()
        };
        let shape = Shape {
            qp_type: TYPES[usize::from(setup & 3)],
            has_srq: setup & 16 != 0,
            depth: 8,
        };
        let ends = pair(&mut sim, &client, pd, shape, peer);
        Self {
            sim,
            ends,
            peer,
            pd,
            window: window.handle,
            keys,
            next_ids: [0, 1],
            due_ids: [0, 1],
            is_orderly: true,
        }
    }

    pub(crate) fn qp_type(&self) -> QpType {
        self.ends[0].shape.qp_type
    }

    /// The key that a word names, or else the word.
    pub(crate) fn key(&self, word: u32) -> u32 {
        let key = self.keys.get(word.wrapping_sub(KEY_NAMES) as usize);
        key.map_or(word, |key| key.0)
    }

    pub(crate) fn next_id(&mut self, is_receive: bool) -> u64 {
        let next = &mut self.next_ids[usize::from(is_receive)];
        std::mem::replace(next, *next + 2)
    }

    pub(crate) fn datagram(&self) -> Datagram {
        Datagram {
            ah: QueuePair::ah(self.ends[1].client.gid),
            pd: self.pd,
            qpn: self.ends[1].qpn(),
            qkey: 0,
        }
    }

    /// Binds the window, whose key an input can only name.
    pub(crate) fn bind(&self) -> Bind {
        Bind {
            window: self.window,
            mw_type: MwType::Type2,
            rkey: Area::Window.name().rkey,
            lkey: Area::Local.name().rkey,
            addr: Area::Window.range().start,
            length: REGION / 2,
            access: Access::REMOTE,
        }
    }

    /// Its objects and the attributes of its QPs.
    pub(crate) fn belongings(&self) -> String {
        let qps = self
            .ends
            .each_ref()
            .map(|end| self.sim.fabric.qp(end.client.device, end.qpn()));
        format!(
            "{} {qps:?}",
            self.sim.fabric.objects_of(self.ends[0].client.owner.client)
        )
    }

    /// Works until there is nothing to do. Packets arrive if `delivers`, and are lost otherwise.
    pub(crate) fn work(&mut self, delivers: bool) {
        self.sim.is_cut = !delivers;
        self.sim.run_for(Duration::from_micros(100));
        self.sim.lost.drain(..).for_each(assert_well_formed);
        while let Some(Cqe { wr_id, .. }) = self.is_orderly.then(|| self.ends[0].poll()).flatten() {
            let queue = (wr_id % 2) as usize;
            let outstanding = self.due_ids[queue]..self.next_ids[queue];
            assert!(
                outstanding.contains(&wr_id),
                "{wr_id} is not in {outstanding:?}"
            );
            assert!(
                queue == 0 || wr_id == outstanding.start,
                "a receive was skipped"
            );
            self.due_ids[queue] = wr_id + 2;
        }
    }

    /// Lets 2^`exponent` µs pass, and the oldest unfinished copy finish.
    pub(crate) fn wait(&mut self, exponent: u8) {
        self.sim
            .run_for(Duration::from_micros(1 << (exponent % 24)));
        if self.sim.memory.unfinished() > 0 {
            self.sim.finish_copy(0);
        }
    }

    /// Every receive is flushed, and new QPs still work. Returns whether anything was copied before.
    pub(crate) fn assert_survived(mut self) -> bool {
        self.sim.finish_copies();
        self.work(false);
        let (copied, client, shape) = (
            self.sim.memory.copies > 0,
            self.ends[0].client.clone(),
            self.ends[0].shape,
        );
        self.ends
            .iter()
            .for_each(|end| end.move_to(&mut self.sim, QpState::Err).unwrap());
        self.work(false);
        if self.is_orderly && !shape.has_srq && shape.qp_type != QpType::XrcSend {
            assert_eq!(
                self.due_ids[1], self.next_ids[1],
                "a receive never completed"
            );
        }
        let [mut end, _] = pair(
            &mut self.sim,
            &client,
            self.pd,
            Shape {
                qp_type: QpType::Rc,
                ..shape
            },
            client.gid,
        );
        let remote = Remote {
            rkey: self.keys[0],
            ..Area::Open.name()
        };
        end.post(
            &mut self.sim,
            1,
            Operation::Write { remote, imm: None },
            SendFlags::SIGNALED,
            Payload::Inline(b"alive"),
        );
        self.work(true);
        assert_eq!(end.poll().map(|cqe| cqe.status), Some(WcStatus::Success));
        assert_eq!(self.sim.memory.at(remote.addr, 5), b"alive");
        self.leave();
        copied
    }

    pub(crate) fn leave(mut self) {
        self.ends[0].client.kill(&mut self.sim);
        self.sim.assert_nothing_lingers();
    }
}

fn pair(sim: &mut Sim, client: &Client, pd: Handle, shape: Shape, peer: Gid) -> [QueuePair; 2] {
    let [mut near, mut far] = [(); 2].map(|()| QueuePair::new(sim, client, pd, shape).unwrap());
    let access = Access::REMOTE | Access::FLUSH_GLOBAL;
    let attr = QpAttr {
        path_mtu: Some(Mtu::Mtu256),
        access,
        max_rd_atomic: 2,
        max_dest_rd_atomic: 2,
        retry_cnt: 2,
        rnr_retry: 2,
        ..QueuePair::attr(peer)
    };
    near.connect(sim, &far, attr).unwrap();
    far.connect(sim, &near, attr).unwrap();
    [near, far]
}

/// Whatever the device is made to send, a peer can read.
fn assert_well_formed(sent: Transmit) {
    let mut bytes = Vec::new();
    sent.emit(&sent.route.envelope(), &mut bytes);
    let parsed = Packet::parse(bytes.into()).unwrap();
    assert_eq!(parsed.payload[..], sent.packet.payload.read()[..]);
    let is_datagram = parsed.headers.opcode.transport() == softhca_wire::Transport::Ud;
    assert!(is_datagram || parsed.payload.len() <= MTU, "{parsed:?}");
}
