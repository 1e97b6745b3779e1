//! The kinds of region, and of memory behind them.

use super::*;
use crate::harness::{in_fabric, on_both_wires};

/// Writes through `remote`, reads back, and returns the bytes.
fn round_trip(a: &End, remote: Remote) -> Vec<u8> {
    let bytes = pattern(remote.addr as u16 as usize, 9000);
    a.buffer.write(0, &bytes);
    a.perform(write(remote), &[a.sge(0..9000)]);
    a.perform(read(remote), &[a.sge(9000..18_000)]);
    assert_eq!(a.buffer.to_vec(9000..18_000), bytes);
    bytes
}

#[test]
fn a_region_can_have_any_iova_or_be_zero_based() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let moved =
            b.pd.register(Span::from(&b.buffer).at(0x7000_0000), ALL_ACCESS)
                .unwrap();
        let zero_based =
            b.pd.register(&b.buffer, ALL_ACCESS | Access::ZERO_BASED)
                .unwrap();
        for (region, addr, offset) in [(moved, 0x7000_0005, 5), (zero_based, 77, 77)] {
            let bytes = round_trip(
                &a,
                Remote {
                    addr,
                    rkey: region.key(),
                },
            );
            assert_eq!(b.buffer.to_vec(offset..offset + 9000), bytes);
            b.perform(
                write(a.region.remote(50_000)),
                &[region.sge(offset..offset + 9000)],
            );
            assert_eq!(a.buffer.to_vec(50_000..59_000), bytes);
        }
    });
}

#[test]
fn shared_buffers_and_device_memory_carry_traffic() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let shared = Buffer::shared(20_000).unwrap();
        let region = b.pd.register(&shared, ALL_ACCESS).unwrap();
        assert_eq!(round_trip(&a, region.remote(3)), shared.to_vec(3..9003));

        let memory = b.context.alloc_device_memory(16_000).unwrap();
        let access = Access::LOCAL_WRITE | Access::REMOTE | Access::ZERO_BASED;
        let region =
            b.pd.register_device_memory(&memory, 4000, 12_000, access)
                .unwrap();
        let (bytes, mut copy) = (round_trip(&a, region.remote(8)), vec![0; 9000]);
        memory.read(4008, &mut copy).unwrap();
        assert_eq!(copy, bytes);
        refused(memory.write(2, &[0; 4]), Errno::EINVAL, "multiples of 4");
        refused(memory.write(16_000, &[0; 4]), Errno::EFAULT, "outside");
        assert_eq!(memory.destroy().unwrap_err().errno, Errno::EBUSY);
    });
}

#[test]
fn the_null_region_reads_as_zeros_and_discards_writes() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let null = a.pd.alloc_null_region().unwrap();
        b.buffer.write(0, &[7; 12]);
        a.perform(read(b.region.remote(0)), &[null.sge(0..8), a.sge(0..4)]);
        assert_eq!(a.buffer.to_vec(0..5), [7, 7, 7, 7, 0]);
        a.perform(write(b.region.remote(1)), &[null.sge(0..2)]);
        assert_eq!(b.buffer.to_vec(0..4), [7, 0, 0, 7]);
    });
}

#[test]
fn reregistration_keeps_the_key_and_changes_the_rest() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let other = Buffer::new(9000).unwrap();
        let region = b
            .context
            .alloc_pd()
            .unwrap()
            .register(&b.buffer, Access::empty())
            .unwrap();
        let invalid = region.reregister(None, None, Some(Access::REMOTE_WRITE));
        assert_eq!(invalid.unwrap_err().errno, Errno::EINVAL);
        region
            .reregister(Some(&b.pd), Some((&other).into()), Some(ALL_ACCESS))
            .unwrap();
        assert_eq!(round_trip(&a, region.remote(0)), other.to_vec(0..9000));
        region
            .reregister(None, None, Some(Access::REMOTE_READ))
            .unwrap();
        assert_eq!(
            a.run(write(region.remote(0)), &[a.sge(0..1)]),
            WcStatus::RemAccessErr
        );
    });
}

#[test]
fn a_parent_domain_stands_for_its_pd_and_holds_what_it_was_made_of() {
    on_both_wires("", || {
        let (a, b) = pair(QpType::Rc);
        let thread_domain = b.context.alloc_thread_domain().unwrap();
        let parent = b.pd.alloc_parent_domain(Some(&thread_domain)).unwrap();
        let region = parent.register(&b.buffer, ALL_ACCESS).unwrap();
        round_trip(&a, region.remote(0));
        refused(parent.destroy(), Errno::EBUSY, "objects");
        refused(thread_domain.destroy(), Errno::EBUSY, "parent domain");
        refused(b.pd.destroy(), Errno::EBUSY, "parent domain");
        drop((region, parent));
        thread_domain.destroy().unwrap();
    });
}

#[test]
fn what_a_profile_lacks_is_not_supported() {
    in_fabric("--profile mthca-tavor", || {
        let (a, b) = pair(QpType::Rc);
        let atomic_write = signaled(
            0,
            Operation::AtomicWrite {
                remote: b.region.remote(0),
            },
        );
        let results = [
            a.context.alloc_thread_domain().map(drop),
            a.context.alloc_device_memory(8).map(drop),
            a.context.open_xrcd(None, true, false).map(drop),
            a.context.clock().map(drop),
            a.pd.alloc_null_region().map(drop),
            a.pd.alloc_window(MwType::Type2).map(drop),
            a.pd.register(&a.buffer, Access::ON_DEMAND).map(drop),
            a.qp.post_send(&atomic_write, Payload::Inline(&[0; 8])),
        ];
        results
            .into_iter()
            .for_each(|result| refused(result, Errno::EOPNOTSUPP, "mthca-tavor"));
    });
}

#[test]
fn registration_refuses_holes_and_read_only_memory() {
    c_case("regions", "", "refusals");
}

#[test]
fn stack_static_and_file_memory_can_be_registered() {
    c_case("regions", "", "kinds");
}

#[test]
fn memory_that_was_unmapped_or_truncated_gives_an_error_completion() {
    c_case("regions", "", "vanished");
}

#[test]
fn on_demand_regions_follow_the_mappings_and_take_advice() {
    c_case("regions", "", "on_demand");
}
