//! The code under test. It knows nothing of softhca.

use std::io;

use ibverbs::{ibv_qp_type, ibv_wc, ibv_wc_status};

/// Sends a word to itself, and returns it or the status that stopped it.
pub fn echo(word: u64) -> io::Result<Result<u64, ibv_wc_status::Type>> {
    let devices = ibverbs::devices()?;
    let context = devices.get(0).expect("a device").open()?;
    let (cq, pd) = (context.create_cq(16, 0)?, context.alloc_pd()?);
    let prepared = pd
        .create_qp(&cq, &cq, ibv_qp_type::IBV_QPT_RC)
        .set_gid_index(0)
        .build()?;
    let own_address = prepared.endpoint();
    let mut qp = prepared.handshake(own_address)?;

    let mut words = pd.allocate::<u64>(2)?;
    words[1] = word;
    // SAFETY: the memory is left alone until both requests have completed, or the QP has failed.
    unsafe {
        qp.post_receive(&mut words, ..1, 1)?;
        qp.post_send(&mut words, 1.., 2)?;
    }
    let mut outstanding = 2;
    while outstanding > 0 {
        for completion in cq.poll(&mut [ibv_wc::default()])? {
            if let Some((status, _)) = completion.error() {
                return Ok(Err(status));
            }
            outstanding -= 1;
        }
    }
    Ok(Ok(words[0]))
}
