//! A device with regions of every kind and two connected QPs, whose every copy is watched.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::Duration;

use softhca_hca::*;
use softhca_queue::*;
use softhca_types::*;
use softhca_wire::Packet;

use crate::node::{BASE, Memory, Node, OWNER, Qp, config};

pub(crate) const TYPES: [QpType; 3] = [QpType::Rc, QpType::Uc, QpType::Ud];
pub(crate) const MTU: usize = 256;
const REGION: u64 = 2048;
/// Keys are random, so an input names one by this number plus its [`Area`].
const KEY_NAMES: u32 = 0x4b45_5900;
/// Far more turns than any script has work for.
const MAX_TURNS: usize = 100_000;

static FABRIC: LazyLock<FabricConfig> = LazyLock::new(|| FabricConfig {
    devices: vec![config(0)],
    wire: Wire::Auto,
    placement: Placement::TailLast,
    seed: 0,
    timer_scale: 1.0,
});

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
        let start = BASE + (2 * self as u64 + 1) * REGION;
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

struct Watched<'a> {
    memory: &'a mut Memory,
    allowed: &'a [Area],
}

impl Dma for Watched<'_> {
    fn start(&mut self, id: TransferId, transfer: &mut Transfer) -> Progress {
        let reads = matches!(transfer.kind, TransferKind::Read { .. });
        for piece in &transfer.pieces {
            let end = piece.address + u64::from(piece.length);
            let allows = |area: &Area| {
                let range = area.range();
                range.start <= piece.address
                    && end <= range.end
                    && (reads || *area != Area::ReadOnly)
            };
            let kind = transfer.kind;
            assert!(self.allowed.iter().any(allows), "{kind:?} of {piece:x?}");
            if matches!(kind, TransferKind::Atomic(_)) {
                assert!(piece.address.is_multiple_of(8), "unaligned: {piece:x?}");
            }
        }
        self.memory.start(id, transfer)
    }
}

pub(crate) struct Victim {
    pub(crate) node: Node,
    pub(crate) qp_type: QpType,
    pub(crate) qps: [Qp; 2],
    /// The first QP's peer.
    pub(crate) peer: Gid,
    pub(crate) window: Handle,
    /// Where copies may go.
    allowed: &'static [Area],
    keys: Vec<Key>,
    now: Instant,
    /// The wr_id of the next send and the next receive. They are even and odd.
    next_ids: [u64; 2],
    /// The least that the next completion of each may have.
    due_ids: [u64; 2],
    /// Whether the first QP's rings have been spared, so that its completions mean something.
    pub(crate) is_orderly: bool,
}

impl Victim {
    /// `setup` chooses the transport, whether copies finish later, and whether the first QP's
    /// peer is another host. Otherwise it is the second QP.
    pub(crate) fn new(setup: u8, allowed: &'static [Area]) -> Self {
        let qp_type = TYPES[usize::from(setup & 3) % TYPES.len()];
        let mut device = Device::new(&FABRIC.devices[0], &FABRIC, Qpn(0x100), 4);
        device.add_client(OWNER, Default::default()).unwrap();
        let [pd, other_pd] = [(); 2].map(|()| device.alloc_pd(OWNER).unwrap());
        let mut keys = Vec::new();
        for &area in &Area::ALL[..Area::Window as usize] {
            let pd = if area == Area::OtherPd { other_pd } else { pd };
            let extent = Extent::process(Space(1), area.range().start, REGION);
            let (mr, key) = device.reg_mr(OWNER, pd, extent, area.access()).unwrap();
            if area == Area::Deregistered {
                let _ = device.destroy(OWNER, ObjectKind::Mr, mr).unwrap();
            }
            keys.push(key);
        }
        let (window, key) = device.alloc_mw(OWNER, pd, MwType::Type2).unwrap();
        keys.push(key);

        let memory = Memory {
            bytes: vec![0; 2 * Area::ALL.len() * REGION as usize],
            is_slow: setup & 4 != 0,
            ..Memory::default()
        };
        let mut node = Node {
            device,
            memory,
            pd,
            key: keys[0],
            events: Vec::new(),
        };
        let peer = match setup & 8 {
            0 => node.device.port().gids[0],
            _ => std::net::IpAddr::from([192, 0, 2, 2]).into(),
        };
        Self {
            qps: pair(&mut node, qp_type, peer),
            node,
            qp_type,
            peer,
            window,
            allowed,
            keys,
            now: Instant(0),
            next_ids: [0, 1],
            due_ids: [0, 1],
            is_orderly: true,
        }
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
            ah: self.node.ah(&self.node),
            pd: self.node.pd,
            qpn: self.qps[1].new.qpn,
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

    /// Works until there is nothing to do. Packets arrive if `delivers`, and are lost otherwise.
    pub(crate) fn work(&mut self, delivers: bool) {
        let Node { device, memory, .. } = &mut self.node;
        let mut dma = Watched {
            memory,
            allowed: self.allowed,
        };
        let (mut trains, mut turns) = (Vec::new(), 0);
        while device.work(&mut dma, true) {
            turns += 1;
            assert!(turns < MAX_TURNS, "the device never comes to rest");
            device.poll_transmits(&mut trains);
            for train in trains.drain(..) {
                train.clone().packets().for_each(assert_well_formed);
                if delivers {
                    device.handle_train(train);
                }
            }
        }
        while device.poll_event().is_some() {}
        while let Some(Cqe { wr_id, .. }) = self.is_orderly.then(|| self.qps[0].poll()).flatten() {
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
        self.now = self.now + Duration::from_micros(1 << (exponent % 24));
        self.node.device.handle_time(self.now);
        if !self.node.memory.away.is_empty() {
            self.node.finish_transfer(0);
        }
    }

    /// Every receive is flushed, and new QPs still work. Returns whether anything was copied before.
    pub(crate) fn assert_survived(mut self) -> bool {
        self.node.memory.is_slow = false;
        while !self.node.memory.away.is_empty() {
            self.node.finish_transfer(0);
        }
        self.work(false);
        let copied = self.node.memory.transfers > 0;
        let attr = QpAttr {
            state: QpState::Err,
            ..QpAttr::default()
        };
        for qp in &self.qps {
            let device = &mut self.node.device;
            let _ = device
                .modify_qp(OWNER, qp.new.handle, &attr, QpAttrMask::STATE)
                .unwrap();
        }
        self.work(false);
        if self.is_orderly {
            assert_eq!(
                self.due_ids[1], self.next_ids[1],
                "a receive never completed"
            );
        }

        let own = self.node.device.port().gids[0];
        let [qp, _] = pair(&mut self.node, QpType::Rc, own);
        let remote = Remote {
            rkey: self.node.key,
            ..Area::Open.name()
        };
        let write = Operation::Write { remote, imm: None };
        self.node.post(
            &qp,
            1,
            write,
            SendFlags::SIGNALED,
            Payload::Inline(b"alive"),
        );
        self.work(true);
        assert_eq!(qp.statuses(), [(1, WcStatus::Success)]);
        assert_eq!(self.node.memory.at(remote.addr, 5).unwrap(), b"alive");
        copied
    }
}

fn pair(node: &mut Node, qp_type: QpType, peer: Gid) -> [Qp; 2] {
    let qps = [(); 2].map(|()| node.create_qp(qp_type, 8));
    let mut ah = node.ah(node);
    ah.grh = ah.grh.map(|grh| GlobalRoute { dgid: peer, ..grh });
    for side in 0..2 {
        let attr = QpAttr {
            path_mtu: Some(Mtu::Mtu256),
            dest_qp_num: qps[1 - side].new.qpn,
            access: Access::REMOTE | Access::FLUSH_GLOBAL,
            ah,
            port_num: PORT,
            max_rd_atomic: 2,
            max_dest_rd_atomic: 2,
            min_rnr_timer: 12,
            timeout: 14,
            retry_cnt: 2,
            rnr_retry: 2,
            ..QpAttr::default()
        };
        node.connect(&qps[side], qp_type, attr);
    }
    qps
}

/// Whatever the device is made to send, a peer can read.
fn assert_well_formed(Transmit { route, packet, .. }: Transmit) {
    let mut bytes = Vec::new();
    packet.emit(&route.envelope(), &mut bytes);
    let parsed = Packet::parse(bytes.into()).unwrap();
    assert_eq!(parsed.payload, packet.payload);
    let is_datagram = packet.headers.opcode.transport() == softhca_wire::Transport::Ud;
    assert!(is_datagram || packet.payload.len() <= MTU, "{packet:?}");
}
