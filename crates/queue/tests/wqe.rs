//! Whatever a profile grants fits in the ring, and comes out as it went in.

use bytes::BytesMut;
use proptest::prelude::*;
use softhca_queue::*;
use softhca_types::*;

const PROFILES: [&str; 7] = [
    "default",
    "connectx6",
    "connectx3",
    "e810",
    "rxe",
    "mthca-tavor",
    "mthca-arbel",
];

fn operations(qp_type: QpType, word: u64) -> Vec<Operation> {
    let (half, byte) = (word as u32, word as u8);
    let (remote, imm, rkey) = (
        Remote {
            addr: word,
            rkey: Key(!half),
        },
        Some(half),
        Key(half),
    );
    if qp_type == QpType::Ud {
        let dgid = Gid((u128::from(word) << 61 | 5).into());
        let grh = GlobalRoute {
            dgid,
            flow_label: half,
            sgid_index: byte,
            hop_limit: !byte,
            traffic_class: 3,
        };
        let ah = AhAttr {
            grh: Some(grh),
            dlid: Lid(word as u16),
            sl: 2,
            static_rate: Rate(7),
            port_num: 1,
        };
        let to = Datagram {
            ah,
            pd: Handle(half),
            qpn: Qpn(half >> 8),
            qkey: !half,
        };
        return vec![
            Operation::SendDatagram { to, imm },
            Operation::SendDatagram { to, imm: None },
        ];
    }
    let (window, access) = (Handle(half), Access::REMOTE);
    vec![
        Operation::Send { imm },
        Operation::SendWithInvalidate { rkey },
        Operation::Write { remote, imm: None },
        Operation::Read { remote },
        Operation::CompareSwap {
            remote,
            compare: word,
            swap: !word,
        },
        Operation::FetchAdd { remote, add: word },
        Operation::AtomicWrite { remote },
        Operation::Flush {
            remote,
            length: half,
            placement: 1,
            selectivity: byte & 1,
        },
        Operation::Bind(Bind {
            window,
            mw_type: MwType::Type2,
            rkey,
            lkey: Key(7),
            addr: word,
            length: !word,
            access,
        }),
        Operation::LocalInvalidate { rkey },
    ]
}

proptest! {
    #[test]
    fn the_largest_granted_request_survives_the_ring(
        profile in prop::sample::select(&PROFILES[..]),
        qp_type in prop::sample::select(&[QpType::Rc, QpType::Ud][..]),
        sges in 0..34_u32,
        inline in prop_oneof![0..130_u32, 0..1000_u32],
        word: u64,
    ) {
        let asked = QpCaps { max_send_wr: 1, max_recv_wr: 1, max_send_sge: sges, max_recv_sge: sges, max_inline_data: inline };
        let Ok(layout) = QpLayout::grant(&Profile::builtin(profile).unwrap(), qp_type, asked, false) else { return Ok(()) };
        let caps = layout.caps;
        prop_assert!(caps.max_send_sge >= sges && caps.max_recv_sge >= sges && caps.max_inline_data >= inline);
        prop_assert!([layout.send, layout.recv].iter().all(|ring| ring.stride >= 64 && ring.stride.is_power_of_two()));

        let rings = QpMemory::new(SharedMemory::private(layout.bytes()).unwrap(), &layout);
        let list = |count: u32| Sges::from_iter((0..count).map(|at| Sge { addr: word, length: 1 << 31 | at, lkey: at }));
        let bytes = Vec::from_iter((0..caps.max_inline_data - word as u32 % 9 % (caps.max_inline_data + 1)).map(|at| at as u8));
        for operation in operations(qp_type, word) {
            let mut datas = match operation.opcode().completion() {
                WcOpcode::Send | WcOpcode::RdmaWrite => vec![Data::Sges(list(caps.max_send_sge)), Data::Inline(bytes.clone().into())],
                WcOpcode::RdmaRead => vec![Data::Sges(list(caps.max_send_sge))],
                WcOpcode::CompSwap | WcOpcode::FetchAdd => vec![Data::Sges(list(1))],
                WcOpcode::AtomicWrite => vec![Data::Inline(vec![1; 8].into())],
                _ => vec![Data::Sges(list(0))],
            };
            while let Some(data) = datas.pop() {
                let (payload, flags) = match &data {
                    Data::Sges(sges) => (Payload::Sges(sges), SendFlags::FENCE),
                    Data::Inline(bytes) => (Payload::Inline(bytes), SendFlags::INLINE),
                };
                let request = SendRequest { wr_id: word, operation, flags, xrc_srqn: 0xab_cdef };
                rings.send.stage_send(0, &request, payload);
                let fetched = rings.send.fetch_send(0, qp_type, caps.max_send_sge.max(1), &mut BytesMut::new());
                prop_assert_eq!(fetched, Ok(SendWqe { request, data }));
            }
        }
        rings.recv.stage_recv(0, word, &list(caps.max_recv_sge));
        prop_assert_eq!(rings.recv.fetch_recv(0, caps.max_recv_sge), Ok(RecvWqe { wr_id: word, sges: list(caps.max_recv_sge) }));
    }
}
