//! The beginning and the end of a connection.

use softhca_control::Verb;
use softhca_sim::{Shape, Sim, address};
use softhca_types::cm::{Answer, Call, ChannelId, CmId, ConnParam, EventKind, PortSpace};
use softhca_types::{QpState, QpType, WcStatus};

use super::{LENGTH, Run, litmus};
use crate::pair::End;

#[test]
fn a_sender_may_never_hear_from_a_receiver_that_leaves_at_once() {
    litmus(&["acknowledged", "the last ACK was lost"], |run| {
        let [mut alice, mut bob] = run.pair();
        run.notify(&alice, &bob);
        run.completion(&mut bob);
        bob.qp.destroy(&mut run.sim).unwrap();
        match run.until(|_| alice.status()) {
            WcStatus::Success => run.allow("acknowledged", true),
            WcStatus::RetryExcErr => run.allow("the last ACK was lost", true),
            other => panic!("{other}"),
        }
    });
}

/// A program's channel and the end that it connects.
struct Program(ChannelId, End);

impl Program {
    fn new(run: &mut Run, node: u16) -> (Self, CmId) {
        let shape = Shape {
            qp_type: QpType::Rc,
            has_srq: false,
            depth: 4,
        };
        let end = End::new(&mut run.sim, &run.clients[usize::from(node)], LENGTH, shape);
        let channel = run.sim.open_channel(Sim::hello(node, "program")).unwrap();
        let create = Call::CreateId {
            context: 0,
            port_space: PortSpace::Tcp,
            qp_type: None,
        };
        let Ok(Answer::Id(id)) = run.sim.cm_call(channel, &create) else {
            panic!("no id")
        };
        (Self(channel, end), id)
    }

    fn call(&self, run: &mut Run, call: Call) -> Answer {
        run.sim.cm_call(self.0, &call).unwrap()
    }

    /// One id's events keep their order.
    fn expect(&self, run: &mut Run, kind: EventKind) -> CmId {
        run.until(|run| run.sim.fabric.has_cm_events(self.0).then_some(()));
        let Answer::Event(event) = self.call(run, Call::GetCmEvent) else {
            panic!("no event")
        };
        assert_eq!(event.kind, kind);
        event.id
    }

    fn param(&self) -> ConnParam {
        ConnParam {
            qp_num: self.1.qp.qpn(),
            retry_count: 7,
            ..ConnParam::default()
        }
    }

    fn move_to_rts(&self, run: &mut Run, id: CmId) {
        let qp = &self.1.qp;
        for state in [QpState::Init, QpState::Rtr, QpState::Rts] {
            let Answer::QpAttr(attr, mask) = self.call(run, Call::InitQpAttr { id, state }) else {
                panic!("no attributes")
            };
            let modify = Verb::ModifyQp {
                qp: qp.qps[0].handle,
                attr,
                mask,
            };
            qp.client.call(&mut run.sim, modify).unwrap();
        }
    }
}

#[test]
fn data_may_come_before_established() {
    litmus(&["data first", "event first"], |run| {
        let ((client, id), (mut server, listener)) = (Program::new(run, 0), Program::new(run, 1));
        let addr = (address(1), 7000).into();
        server.call(run, Call::BindAddr { id: listener, addr });
        server.call(
            run,
            Call::Listen {
                id: listener,
                backlog: 0,
            },
        );
        client.call(
            run,
            Call::ResolveAddr {
                id,
                src: None,
                dst: addr,
            },
        );
        client.expect(run, EventKind::AddrResolved);
        client.call(run, Call::ResolveRoute { id });
        client.expect(run, EventKind::RouteResolved);
        client.call(
            run,
            Call::Connect {
                id,
                param: client.param(),
            },
        );
        let accepted = server.expect(run, EventKind::ConnectRequest);
        server.move_to_rts(run, accepted);
        server.call(
            run,
            Call::Accept {
                id: accepted,
                context: 0,
                param: server.param(),
            },
        );
        client.expect(run, EventKind::ConnectResponse);
        client.move_to_rts(run, id);
        client.call(run, Call::Establish { id });

        run.notify(&client.1, &server.1);
        run.completion(&mut server.1);
        let has_event = run.sim.fabric.has_cm_events(server.0);
        run.allow(
            if has_event {
                "event first"
            } else {
                "data first"
            },
            true,
        );
        server.expect(run, EventKind::Established);
    });
}
