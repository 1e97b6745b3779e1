use std::fs::{self, File};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use pcap_file::pcap::PcapReader;
use softhca_wire::{Envelope, Frame, NakCode, Packet, Syndrome, icrc, rnr_delay};

fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fixtures/captures")
}

fn frames(path: &Path) -> Vec<Vec<u8>> {
    let mut reader = PcapReader::new(File::open(path).unwrap()).unwrap();
    std::iter::from_fn(|| Some(reader.next_packet()?.unwrap().data().to_vec())).collect()
}

fn all_frames() -> Vec<Vec<u8>> {
    let paths = fs::read_dir(directory())
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let captures = paths.filter(|path| path.extension().is_some_and(|it| it == "pcap"));
    let all: Vec<_> = captures.flat_map(|path| frames(&path)).collect();
    assert_eq!(all.len(), 229);
    all
}

fn packet(frame: &Frame<'_>) -> Packet {
    Packet::parse(Bytes::copy_from_slice(frame.datagram)).unwrap()
}

pub(crate) fn packets(name: &str) -> Vec<Packet> {
    let frames = frames(&directory().join(name).with_extension("pcap"));
    frames
        .iter()
        .map(|bytes| packet(&Frame::parse(bytes).unwrap()))
        .collect()
}

#[test]
fn every_frame_is_rebuilt_byte_for_byte() {
    for bytes in all_frames() {
        let frame = Frame::parse(&bytes).unwrap();
        let packet = packet(&frame);
        let (mut datagram, mut rebuilt) = (Vec::new(), Vec::new());
        packet.emit(&frame.envelope, &mut datagram);
        assert_eq!(datagram.len(), packet.wire_len());
        Frame {
            datagram: &datagram,
            ..frame
        }
        .emit(&mut rebuilt);
        assert_eq!(rebuilt, bytes, "{:?}", packet.headers);
    }
}

#[test]
fn the_ipv4_identification_is_recovered_from_the_icrc() {
    for bytes in all_frames() {
        let Frame {
            envelope, datagram, ..
        } = Frame::parse(&bytes).unwrap();
        assert_eq!(icrc::verify_exact(&envelope, datagram), Ok(()));
        let guess = Envelope {
            ip_id: 0,
            ..envelope
        };
        assert_eq!(icrc::verify(&guess, datagram), Ok(envelope.ip_id));
    }
}

#[test]
fn the_grh_is_the_ip_header() {
    for bytes in all_frames() {
        let Frame {
            envelope, datagram, ..
        } = Frame::parse(&bytes).unwrap();
        let grh = envelope.grh(datagram.len());
        let start = if envelope.is_ipv4() { 20 } else { 0 };
        assert_eq!(grh[start..], bytes[14..54 - start]);
        let src_port = envelope.src_port;
        assert_eq!(
            Envelope {
                src_port,
                ..Envelope::from_grh(&grh).unwrap()
            },
            envelope
        );
    }
}

#[test]
fn fields_have_the_values_that_were_sent() {
    let atomics = packets("rc-atomic");
    assert_eq!(atomics[0].headers.opcode.name(), "rc_fetch_add");
    assert_eq!(atomics[0].headers.psn.value(), 0x100);
    assert_eq!(atomics[0].headers.atomic.swap_add, 0x10);
    assert_eq!(atomics[1].headers.atomic.swap_add, 0x0102_0304_0506_0708);

    let datagram = packets("ud-send").pop().unwrap();
    assert_eq!(datagram.headers.opcode.name(), "ud_send_only_imm");
    assert_eq!(datagram.headers.deth.qkey, 0x1111_1111);
    assert_eq!(datagram.headers.imm_or_inv, 0x1234_5678);
    assert_eq!(datagram.payload, (0..13).collect::<Vec<u8>>());

    assert_eq!(packets("rc-psn-wrap")[0].headers.reth.dma_len, 4000);
    let answer = |name| packets(name)[1].headers.aeth.syndrome;
    assert_eq!(
        answer("rc-nak-access"),
        Syndrome::Nak(NakCode::RemoteAccessError)
    );
    assert_eq!(answer("rc-rnr-nak"), Syndrome::RnrNak { timer: 26 });
    assert_eq!(rnr_delay(26).as_micros(), 81_920);
}
