//! A program that listens for connections, and knows what it has made.

use softhca_control::{RuleQuery, Verb};
use softhca_fault::Function;
use softhca_sim::{Client, QueuePair, Shape, Sim, address};
use softhca_types::cm::{Answer, Call, ChannelId, CmId, PortSpace};
use softhca_types::{Access, ObjectKind, Refusal};

use crate::flow::{BUFFER, End};

pub(crate) struct Process {
    pub(crate) node: u16,
    pub(crate) client: Client,
    pub(crate) channel: ChannelId,
    /// How many objects it has, unless a refusal has left it with half a QP.
    objects: Option<u32>,
}

impl Process {
    pub(crate) fn start(sim: &mut Sim, node: u16, port: u16) -> Result<Self, Refusal> {
        let hello = Sim::hello(node, &format!("port {port}"));
        let channel = sim.open_channel(hello.clone())?;
        let mut client =
            Client::open(sim, hello).inspect_err(|_| sim.fabric.close_cm_channel(channel))?;
        client.takes_any_keys = true;
        let process = Self {
            node,
            client,
            channel,
            objects: Some(0),
        };
        let listening = process.create_id(sim, u64::MAX).and_then(|id| {
            sim.cm_call(
                channel,
                &Call::BindAddr {
                    id,
                    addr: (address(node), port).into(),
                },
            )?;
            sim.cm_call(channel, &Call::Listen { id, backlog: 0 })
        });
        listening.inspect_err(|_| process.kill(sim))?;
        Ok(process)
    }

    pub(crate) fn kill(&self, sim: &mut Sim) {
        self.client.kill(sim);
        sim.fabric.close_cm_channel(self.channel);
    }

    pub(crate) fn create_id(&self, sim: &mut Sim, context: u64) -> Result<CmId, Refusal> {
        let call = Call::CreateId {
            context,
            port_space: PortSpace::Tcp,
            qp_type: None,
        };
        let Answer::Id(id) = sim.cm_call(self.channel, &call)? else {
            panic!("no id")
        };
        Ok(id)
    }

    pub(crate) fn create_end(&mut self, sim: &mut Sim, shape: Shape) -> Result<End, Refusal> {
        let (client, length) = (&self.client, BUFFER.into());
        for (locked, is_returning) in [(None, false), (Some(length), false), (None, true)] {
            client.call(
                sim,
                Verb::Ask(RuleQuery {
                    verb: Function::RegMr,
                    qp: None,
                    length: Some(length),
                    locked,
                    site: None,
                    is_returning,
                }),
            )?;
        }
        let before = self.objects.take();
        let (pd, buffer) = (
            client.create(sim, Verb::AllocPd)?,
            sim.memory.allocate(BUFFER as usize),
        );
        let region = client.register(
            sim,
            pd,
            buffer,
            length,
            Access::LOCAL_WRITE | Access::REMOTE | Access::RELAXED_ORDERING,
        )?;
        let qp = QueuePair::new(sim, client, pd, shape)?;
        self.objects = before.map(|before| before + 2 + qp.objects());
        Ok(End {
            qp,
            pd,
            region: region.handle,
            key: region.key,
            rkey: region.rkey.unwrap_or(region.key),
            buffer,
        })
    }

    /// Destroying succeeds even on a failed device, and nothing touches the memory afterwards.
    pub(crate) fn destroy_end(&mut self, sim: &mut Sim, end: End) {
        self.objects = self.objects.map(|objects| objects - 2 - end.qp.objects());
        end.qp.destroy(sim).unwrap();
        self.client
            .destroy(sim, ObjectKind::Mr, end.region)
            .unwrap();
        sim.memory.free(end.buffer);
        self.client.destroy(sim, ObjectKind::Pd, end.pd).unwrap();
    }

    pub(crate) fn check_objects(&self, sim: &Sim) {
        let found = sim.fabric.objects_of(self.client.owner.client);
        assert!(
            self.objects.is_none_or(|made| made == found),
            "{found} objects, not {:?}",
            self.objects
        );
    }
}
