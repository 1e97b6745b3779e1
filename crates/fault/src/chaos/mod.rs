//! The chaos behaviours, one to a file. Each is an action: `NAME[=LONGEST-HOLD]`.

use std::time::Duration;

use crate::action::{Action, Firing};
use crate::behaviour::Behaviour;
use crate::function::FunctionSet;
use crate::layer::Layer;
use crate::selector::TrafficSelector;
use crate::subject::Facts;
use crate::syntax::{Parsed, Terms};
use crate::trigger::Trigger;
use crate::verdict::Verdict;

macro_rules! behaviours {
    ($($file:ident,)+) => {
        $(mod $file;)+

        /// Every behaviour.
        pub const BEHAVIOURS: &[Behaviour] = &[$($file::BEHAVIOUR,)+];
    };
}

behaviours! {
    late_fetch,
    late_send_completion,
    late_receive_completion,
    late_visibility,
    late_read,
    last_bytes_first,
    relaxed_write,
    late_packet,
    lost_ack,
    slow_atomic,
    slow_call,
    slow_return,
    late_event,
    spoiled_buffers,
    undefined_fields,
    exact_sizes,
    distinct_keys,
    reused_numbers,
}

#[derive(Debug)]
pub(crate) struct Chaotic {
    behaviour: &'static Behaviour,
    longest: Duration,
}

pub(crate) fn parse(behaviour: &'static Behaviour, terms: &mut Terms) -> Parsed<Chaotic> {
    let longest = terms
        .action
        .value
        .map_or(Ok(Behaviour::HOLD), |word| word.positive_duration())?;
    Ok(Chaotic { behaviour, longest })
}

impl Action for Chaotic {
    fn layer(&self) -> Layer {
        self.behaviour.layer
    }

    fn behaviour(&self) -> Option<&'static Behaviour> {
        Some(self.behaviour)
    }

    fn longest_hold(&self) -> Duration {
        self.longest * u32::from(self.behaviour.holds())
    }

    fn watches(&self) -> FunctionSet {
        match self.behaviour.layer {
            Layer::Return => FunctionSet::RETURNS,
            _ => FunctionSet::EMPTY,
        }
    }

    fn applies(&self, facts: &Facts) -> bool {
        (self.behaviour.applies)(facts)
    }

    /// Holding everything alike would reorder nothing. So by chance half the holds are long, and
    /// the rest spread evenly over four powers of ten.
    fn fire(&self, firing: Firing<'_>, verdict: &mut Verdict) {
        let share = if firing.is_by_chance {
            // In steps of 1%, since `powf` would load libm into every program.
            let steps = 917.0 * (1.0 - 2.0 * firing.hash.fraction());
            0.99_f64.powi(steps.max(0.0) as i32)
        } else {
            1.0
        };
        verdict.chaos = Some((self.behaviour.effect)(
            self.longest.mul_f64(share),
            firing.hash.0,
        ));
        verdict.dropped |= self.loses_packets();
    }

    fn loses_packets(&self) -> bool {
        self.behaviour.loses_packets()
    }

    fn participle(&self) -> &'static str {
        if self.loses_packets() {
            "dropped"
        } else {
            "delayed"
        }
    }

    fn settle(&self, traffic: &mut TrafficSelector, _: &mut Trigger) -> Result<(), String> {
        if let own @ [_, ..] = self.behaviour.verbs {
            traffic.verbs.get_or_insert(FunctionSet::of(own));
        }
        Ok(())
    }
}
