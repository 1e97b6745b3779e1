//! `softhca fault`

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use softhca_control::{CallError, HitWait, NewRule, Request};
use softhca_fault::{Rule, RuleStatus};
use softhca_types::{Errno, words};

use super::run::NEVER_FIRED;
use crate::launcher::{Target, enclosing_run};
use softhca_daemon::log::say;

/// Add, list and remove the fault rules of a running fabric
///
/// A rule is ACTION[=VALUE][,KEY[=VALUE]]...
///
/// Actions on packets: drop, duplicate, reorder, delay=TIME, corrupt, rate=RATE, hold, partition,
/// mark. On requests: rnr, nak=KIND, complete=STATUS, hold-completions. On calls: fail=ERRNO,
/// memlock=SIZE, mark-calls, cm=EVENT. On devices: port-down, pause, power-off, event=EVENT.
///
/// Selectors: node, device, dir, label, qp_type, qp, qp_order, cm_port, wr_id, len, op, psn, round,
/// wr, verb. Triggers: p, nth, every, count, after, for. Also: name, optional.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  softhca fault add drop,p=0.05
  softhca fault add hold,name=late,op=rc_read_response
  softhca fault wait late && softhca fault release late
  softhca fault add port-down,device=softhca0,for=200ms
  softhca fault list")]
pub(super) struct Args {
    #[command(flatten)]
    target: Target,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Put a rule in force in every client, and print its name
    #[command(after_help = "Example:\n  softhca fault add drop,p=0.05,name=lossy")]
    Add {
        #[arg(value_parser = |text: &str| text.parse::<Rule>().map(Box::new))]
        rule: Box<Rule>,
        /// Decide its random choices by this instead of the fabric's seed
        #[arg(long, value_name = "N", value_parser = words::size)]
        seed: Option<u64>,
    },
    /// Show the rules and how often each has fired
    #[command(after_help = "Example:\n  softhca fault list --json")]
    List {
        #[arg(long)]
        json: bool,
    },
    /// Block until a rule has fired
    #[command(after_help = "Example:\n  softhca fault wait lossy --hits 10 --timeout 5s")]
    Wait {
        name: String,
        /// Until it has fired this often
        #[arg(long, value_name = "N")]
        hits: Option<u64>,
        /// Give up after this time, and exit with 3
        #[arg(long, value_name = "TIME", value_parser = words::duration)]
        timeout: Option<Duration>,
    },
    /// End a rule, and let go of the packets, completions or ports that it holds
    #[command(after_help = "Example:\n  softhca fault release late")]
    Release { name: String },
    /// Release a rule and take it off the list
    #[command(after_help = "Example:\n  softhca fault remove lossy")]
    Remove { name: String },
    /// Remove every rule; under `softhca run` on a shared fabric, those of that run
    #[command(after_help = "Example:\n  softhca fault clear --fabric lab")]
    Clear,
}

impl Args {
    pub(super) fn run(self) -> Result<ExitCode> {
        let mut daemon = self.target.connect()?;
        let run = enclosing_run(&self.target.socket()?);
        let mut out = io::stdout().lock();
        match self.command {
            Command::Add { rule, seed } => {
                let added: RuleStatus = daemon.call(&Request::FaultAdd(Box::new(NewRule {
                    rule: *rule,
                    run,
                    seed,
                })))?;
                added.rule.warning().inspect(|warning| say(warning));
                writeln!(out, "{}", added.name)?;
            }
            Command::List { json } => {
                let rules: Vec<RuleStatus> = daemon.call(&Request::FaultList)?;
                match json {
                    true => writeln!(out, "{}", serde_json::to_string_pretty(&rules)?)?,
                    false => list(&mut out, &rules)?,
                }
            }
            Command::Wait {
                name,
                hits,
                timeout,
            } => {
                let timeout_ms = timeout.map(|timeout| timeout.as_millis() as u64);
                match daemon.call::<RuleStatus>(&Request::FaultWait(HitWait {
                    name,
                    hits,
                    timeout_ms,
                })) {
                    Err(CallError::Refused(refusal)) if refusal.errno == Errno::ETIMEDOUT => {
                        say(refusal);
                        return Ok(NEVER_FIRED.into());
                    }
                    answer => _ = answer?,
                }
            }
            Command::Release { name } => {
                _ = daemon.call::<RuleStatus>(&Request::FaultRelease { name })?
            }
            Command::Remove { name } => {
                _ = daemon.call::<RuleStatus>(&Request::FaultRemove { name })?
            }
            Command::Clear => daemon.call(&Request::FaultClear { run })?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn list(out: &mut impl Write, rules: &[RuleStatus]) -> io::Result<()> {
    let width = rules
        .iter()
        .map(|rule| rule.name.chars().count())
        .fold(4, usize::max);
    writeln!(
        out,
        "{:width$} {:>10} {:>10}  RULE",
        "NAME", "HITS", "MATCHED"
    )?;
    for RuleStatus {
        name,
        rule,
        hits,
        matched,
        ended,
        ..
    } in rules
    {
        let rule = rule.to_string().replace(char::is_control, " ");
        let state = if *ended { "  (released)" } else { "" };
        writeln!(out, "{name:width$} {hits:10} {matched:10}  {rule}{state}")?;
    }
    Ok(())
}
