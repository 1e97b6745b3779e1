//! One side of an RC connection, with a registered buffer.

use softhca_control::Verb;
use softhca_queue::{Operation, Payload, Remote, Sge};
use softhca_types::{Access, Handle, Key, QpAttr, QpType, SendFlags, WcStatus};

use crate::client::Client;
use crate::queue_pair::{QueuePair, Shape};
use crate::sim::Sim;

/// All that a scripted test needs of one program. Its CQ has a channel.
pub struct Side {
    /// Its queues.
    pub qp: QueuePair,
    /// Its protection domain.
    pub pd: Handle,
    /// Where its buffer starts.
    pub buffer: u64,
    /// That buffer's key.
    pub key: Key,
}

impl Side {
    /// With a buffer of `length` bytes, and a QP in the RESET state.
    pub fn new(sim: &mut Sim, client: &Client, length: u32, shape: Shape) -> Self {
        let pd = client.create(sim, Verb::AllocPd).unwrap();
        let channel = client.create(sim, Verb::CreateCompChannel).unwrap();
        let (buffer, access) = (
            sim.memory.allocate(length as usize),
            Access::LOCAL_WRITE | Access::REMOTE,
        );
        let key = client
            .register(sim, pd, buffer, length.into(), access)
            .unwrap()
            .key;
        let qp = QueuePair::on_channel(sim, client, pd, shape, Some(channel)).unwrap();
        Self {
            qp,
            pd,
            buffer,
            key,
        }
    }

    /// Two that are connected, with the usual attributes as `adjust` leaves them.
    pub fn pair(
        sim: &mut Sim,
        clients: [&Client; 2],
        length: u32,
        depth: u32,
        adjust: impl Fn(&mut QpAttr),
    ) -> [Self; 2] {
        let shape = Shape {
            qp_type: QpType::Rc,
            has_srq: false,
            depth,
        };
        let mut sides = clients.map(|client| Self::new(sim, client, length, shape));
        Self::connect(sim, &mut sides, adjust);
        sides
    }

    /// Takes both to RTS.
    pub fn connect(sim: &mut Sim, sides: &mut [Self; 2], adjust: impl Fn(&mut QpAttr)) {
        for side in 0..2 {
            let [own, peer] = sides.get_disjoint_mut([side, 1 - side]).unwrap();
            let mut attr = QueuePair::attr(peer.qp.client.gid);
            adjust(&mut attr);
            own.qp.connect(sim, &peer.qp, attr).unwrap();
        }
    }

    /// The start of its buffer, for the peer.
    pub fn remote(&self) -> Remote {
        Remote {
            addr: self.buffer,
            rkey: self.key,
        }
    }

    /// The first bytes of its buffer.
    pub fn sges(&self, length: u32) -> [Sge; 1] {
        [Sge {
            addr: self.buffer,
            length,
            lkey: self.key.0,
        }]
    }

    /// Posts a signaled request with those.
    pub fn post(&self, sim: &mut Sim, operation: Operation, length: u32) {
        let payload = Payload::Sges(&self.sges(length));
        self.qp
            .post(sim, 0, operation, SendFlags::SIGNALED, payload);
    }

    /// WRITEs them to the start of the peer's buffer.
    pub fn write(&self, sim: &mut Sim, to: &Self, length: u32) {
        self.post(
            sim,
            Operation::Write {
                remote: to.remote(),
                imm: None,
            },
            length,
        );
    }

    /// Polls one completion.
    pub fn status(&mut self) -> Option<WcStatus> {
        Some(self.qp.poll()?.status)
    }
}
