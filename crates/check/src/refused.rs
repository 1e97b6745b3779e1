//! A call that has failed.

use std::fmt;

use softhca_fault::Function;
use softhca_types::Refusal;

use crate::Process;

/// A call that was refused. It shows as one sentence.
#[derive(Clone, Debug)]
pub struct Refused {
    /// The C function.
    pub name: String,
    /// What that is a form of, if fault rules know it.
    pub function: Option<Function>,
    /// Who called it.
    pub process: Process,
    /// What it was told, and why.
    pub refusal: Refusal,
    /// Whether a fault rule is behind it.
    pub is_injected: bool,
}

impl Refused {
    /// A refusal that no rule is behind.
    pub fn new(function: Function, process: Process, refusal: Refusal) -> Self {
        Self {
            name: function.c_name().into(),
            function: Some(function),
            process,
            refusal,
            is_injected: false,
        }
    }

    /// The same for any C function.
    pub fn named(name: String, process: Process, refusal: Refusal) -> Self {
        Self {
            function: Function::of_form(&name),
            name,
            process,
            refusal,
            is_injected: false,
        }
    }
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, process, refusal) = (&self.name, self.process, &self.refusal);
        match refusal.errno.name() {
            Some(errno) => write!(f, "{name}{process} failed with {errno}: {refusal}"),
            None => write!(
                f,
                "{name}{process} failed with errno {}: {refusal}",
                refusal.errno
            ),
        }
    }
}
