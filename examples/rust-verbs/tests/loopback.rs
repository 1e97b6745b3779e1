//! The `ibverbs` crate calls the C library, so each test moves itself into its fabric.

use std::io;

use ibverbs::ibv_wc_status;
use rust_verbs_example::echo;
use softhca_testkit::inside;

#[test]
fn a_word_crosses_the_device() {
    inside(&[], |fabric| {
        assert_eq!(echo(42).unwrap(), Ok(42));
        assert_eq!(fabric.counters().bytes_received, 8);
    });
}

#[test]
fn a_lost_packet_is_sent_again() {
    inside(&["--timer-scale", "0.1"], |fabric| {
        let _loss = fabric.fault("drop,op=send,nth=1");
        assert_eq!(echo(42).unwrap(), Ok(42));
        assert!(fabric.counters().retransmits > 0);
    });
}

#[test]
fn errors_reach_the_caller() {
    inside(&[], |fabric| {
        let no_memory = fabric.fault("fail=ENOMEM,verb=reg_mr");
        assert_eq!(echo(42).unwrap_err().kind(), io::ErrorKind::OutOfMemory);
        drop(no_memory);

        let _broken = fabric.fault("complete=loc_prot_err,wr=send");
        assert_eq!(echo(42).unwrap(), Err(ibv_wc_status::IBV_WC_LOC_PROT_ERR));
    });
}
