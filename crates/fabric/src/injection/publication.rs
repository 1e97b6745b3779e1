//! What providers and devices must know about the rules, and are told whenever those change.

use std::time::Duration;

use super::rules::Rules;
use crate::clients::{Clients, Context};
use crate::devices::Devices;
use crate::gate::Gate;

#[derive(Default)]
pub(crate) struct Publication {
    /// The generation of the rules that the context pages tell of.
    generation: u64,
    /// What the devices add to their time-outs because of chaos.
    grace: Duration,
}

impl Publication {
    pub(crate) fn follow(
        &mut self,
        rules: &Rules,
        devices: &mut Devices,
        gate: &mut Gate,
        clients: &Clients,
    ) {
        let generation = rules.set.generation();
        if std::mem::replace(&mut self.generation, generation) == generation {
            return;
        }
        // A request, its answer and both their ends may each be held.
        let grace = 8 * rules.set.longest_hold();
        if std::mem::replace(&mut self.grace, grace) != grace {
            (devices.ids()).for_each(|id| devices.wake(id).set_grace(grace));
        }
        gate.set_lowest_rate(rules.set.lowest_rate(), devices);
        (clients.contexts.values()).for_each(|context| publish(rules, context));
    }
}

/// Writes to a context's page which verbs its provider must ask about.
pub(crate) fn publish(rules: &Rules, context: &Context) {
    let watched = rules.watched_by(&context.clients);
    context.page.set_rules(rules.set.generation(), &watched.0);
}
