use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use softhca_types::cm::EventKind::*;
use softhca_types::cm::*;
use softhca_types::{DeviceId, QpState};

use crate::net::*;

/// A link that follows `fates`, each the number of copies of one message, and then is perfect.
fn unreliable(fates: Vec<usize>) -> Net {
    let mut fates = fates.into_iter();
    let mut net = Net::new();
    net.link = Box::new(move |_| fates.next().unwrap_or(1));
    net
}

fn assert_nothing_lingers(mut net: Net) {
    net.cm.close_channel(net.now, A);
    net.cm.close_channel(net.now, B);
    net.deliver();
    while net.step() {}
    assert!(net.cm.is_idle(), "{:?}", net.cm);
}

fn calls() -> impl Strategy<Value = Call> {
    (0..19, 1..8u32, any::<bool>()).prop_map(|(which, id, flag)| {
        let (id, at) = (CmId(id), addr(if flag { SERVER } else { "127.0.0.1:7174" }));
        let port_space = if flag { PortSpace::Tcp } else { PortSpace::Udp };
        match which {
            0 => Call::CreateId {
                context: 1,
                port_space,
                qp_type: None,
            },
            1 => Call::DestroyId { id },
            2 => Call::BindAddr { id, addr: at },
            3 => Call::ResolveAddr {
                id,
                src: None,
                dst: at,
            },
            4 => Call::ResolveRoute { id },
            5 => Call::Listen { id, backlog: 1 },
            6 => Call::Connect {
                id,
                param: param(1),
            },
            7 => Call::Accept {
                id,
                context: 2,
                param: param(2),
            },
            8 => Call::Establish { id },
            9 => Call::Reject {
                id,
                reason: 0,
                private_data: Vec::new(),
            },
            10 => Call::Disconnect { id },
            11 => Call::InitQpAttr {
                id,
                state: QpState::Rtr,
            },
            12 => Call::Notify { id },
            13 => Call::JoinMulticast {
                id,
                context: 3,
                group: [239, 0, 0, 1].into(),
            },
            14 => Call::LeaveMulticast { membership: id },
            15 => Call::MigrateId { id },
            16 => Call::SetOption {
                id,
                option: IdOption::ReuseAddr(flag),
            },
            _ => Call::GetCmEvent,
        }
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(18),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn loss_and_duplication_never_show(fates in vec(0..3usize, 0..15)) {
        let mut net = unreliable(fates);
        let (active, passive) = net.connect();
        net.call(A, Call::Disconnect { id: active });
        net.expect(B, Disconnected);
        net.call(B, Call::Disconnect { id: passive });
        prop_assert_eq!(net.expect(A, Disconnected).status, 0);
        for channel in [A, B] {
            net.expect(channel, TimewaitExit);
            prop_assert_eq!(net.poll(channel), None);
        }
        assert_nothing_lingers(net);
    }

    #[test]
    fn calls_in_any_order_leave_nothing_behind(
        fates in vec(0..3usize, 0..30),
        script in vec((calls(), 0..3u64, 0..8), 0..200),
    ) {
        let mut net = unreliable(fates);
        net.cm.open_channel(ChannelId(2), DeviceId(1));
        for space in [PortSpace::Tcp, PortSpace::Udp] {
            net.listen(B, space, SERVER, 0);
            net.dial(space, SERVER);
        }
        for (call, channel, pause) in script {
            let _ = net.try_call(ChannelId(channel), call);
            if pause == 0 {
                net.step();
            }
        }
        net.cm.close_channel(net.now, ChannelId(2));
        assert_nothing_lingers(net);
    }
}
