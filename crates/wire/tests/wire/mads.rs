use proptest::collection::vec;
use proptest::prelude::*;
use softhca_types::{GSI_QKEY, Qpn};
use softhca_wire::mad::*;

use crate::captures::packets;
use crate::properties::seeded;

/// The messages of a capture, each checked to be rebuilt byte for byte.
fn messages(capture: &str) -> Vec<Message> {
    let datagrams = packets(capture)
        .into_iter()
        .filter(|it| it.headers.dest_qp == Qpn::GSI);
    let parsed = datagrams.map(|packet| {
        assert_eq!(packet.headers.deth.qkey, GSI_QKEY);
        let mad = Mad::parse(&packet.payload).unwrap();
        assert_eq!(mad.emit()[..], packet.payload, "{mad:?}");
        mad.message
    });
    parsed.collect()
}

#[test]
fn a_connection_is_made_and_ended() {
    for (capture, server) in [
        ("cm-rping", "198.51.100.3"),
        ("cm-rping-ipv6", "2001:db8::3"),
    ] {
        let messages = messages(capture);
        let mut names: Vec<_> = messages.iter().map(Message::name).collect();
        names.dedup();
        assert_eq!(names, ["REQ", "REP", "RTU", "DREQ", "DREP"]);
        let [Message::Req(req), Message::Rep(rep), ..] = &messages[..] else {
            unreachable!()
        };
        assert_eq!(req.service_id, 0x0106_0000 + 7174);
        assert_eq!(
            (req.path_mtu, req.retry_count, req.max_cm_retries),
            (3, 7, 15)
        );
        assert_eq!(req.remote_gid.ip().to_string(), server);
        assert_eq!(rep.remote_comm_id, req.local_comm_id);

        let (header, rest) = IpCmHeader::parse(&req.private_data.0).unwrap();
        assert_eq!(
            (header.src.ip(), header.dst),
            (req.local_gid.ip(), req.remote_gid.ip())
        );
        assert_eq!(header.emit(rest), req.private_data.0);

        let first_send = &packets(capture)[3].headers;
        assert_eq!(
            (first_send.dest_qp, first_send.psn),
            (rep.local_qpn, rep.starting_psn)
        );
    }
}

#[test]
fn a_missing_listener_is_reported() {
    assert!(matches!(
        messages("cm-reject")[..],
        [
            Message::Req(_),
            Message::Rej(Rej {
                reason: reason::INVALID_SERVICE_ID,
                ..
            })
        ]
    ));
    assert!(matches!(
        messages("cm-sidr-no-listener")[..],
        [
            Message::SidrReq(_),
            Message::SidrRep(SidrRep {
                status: sidr_status::UNSUPPORTED,
                ..
            })
        ]
    ));
}

#[test]
fn a_service_id_is_resolved() {
    let [Message::SidrReq(_), Message::SidrRep(reply)] = &messages("cm-sidr-udaddy")[..] else {
        panic!("not a request and a reply")
    };
    let datagram = packets("cm-sidr-udaddy")[2].headers;
    assert_eq!(
        (datagram.dest_qp, datagram.deth.qkey),
        (reply.qpn, reply.qkey)
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_message_survives_the_wire(mut bytes in vec(any::<u8>(), MAD_LEN), attribute in 0x10..=0x18u8) {
        let _ = (Mad::parse(&bytes), IpCmHeader::parse(&bytes));
        bytes[..4].copy_from_slice(&[1, 7, 2, 3]);
        bytes[16..18].copy_from_slice(&[0, attribute]);
        prop_assert!(Mad::parse(&bytes[..MAD_LEN - 1]).is_err());
        let mad = Mad::parse(&bytes).unwrap();
        prop_assert_eq!(Mad::parse(&mad.emit()), Ok(mad));
    }
}
