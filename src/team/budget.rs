//! The budget rule. A request reserves its worst case before it is sent, so that racing members
//! cannot overshoot.

use crate::config::{Budget, Name, Usd};
use crate::os::clock::Timestamp;
use crate::os::process::Process;
use crate::store::ledger::{Account, Amount};
use crate::text;

/// With less room than this for its reply, a request is not worth sending.
const LEAST_REPLY_TOKENS: u64 = 1000;

/// A request that a member would like to send.
pub struct Intent<'a> {
    pub member: &'a Name,
    pub provider: &'a str,
    pub reply_tokens: u64,
    /// The most that it can cost with a reply of so many tokens.
    pub worst: &'a dyn Fn(u64) -> Amount,
    /// The member's own budget, and what it has spent.
    pub own_budget: Option<(Budget, Amount)>,
    pub team_budget: Budget,
    /// Holders of reservations that are known to be dead.
    pub dead: &'a [Process],
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// With this many tokens for the reply. The reservations of the `dead` end.
    Go {
        reply_tokens: u64,
        dead: Vec<Name>,
    },
    /// It would fit, but for what others have reserved.
    Queue,
    /// The provider has asked the team to wait until then.
    Paused(Timestamp),
    Exhausted {
        reason: String,
    },
}

pub fn decide(account: &Account, intent: &Intent, now: Timestamp) -> Decision {
    let Intent { member, worst, team_budget, .. } = *intent;
    if let Some(until) = account.pauses.get(intent.provider).filter(|until| **until > now) {
        return Decision::Paused(*until);
    }

    let halve = |tokens: &u64| Some(tokens / 2).filter(|half| *half >= LEAST_REPLY_TOKENS);
    let longest_reply = |spent: Amount, budget: Budget| {
        std::iter::successors(Some(intent.reply_tokens), halve)
            .find(|tokens| (spent + worst(*tokens)).fits(budget))
    };
    let mut reply_tokens = intent.reply_tokens;
    if let Some((budget, spent)) = intent.own_budget {
        let Some(longest) = longest_reply(spent, budget) else {
            let remedy = "Raise it in team.toml, or run `team-lead cost --reset`";
            let reason = format!("the budget of {member} is reached ({}). {remedy}", describe(spent, budget));
            return Decision::Exhausted { reason };
        };
        reply_tokens = longest;
    }
    let spent = account.spent.amount();
    let Some(longest) = longest_reply(spent, team_budget) else {
        let remedy = "`team-lead budget USD` raises it";
        let reason = format!("the team's budget is reached ({}). {remedy}", describe(spent, team_budget));
        return Decision::Exhausted { reason };
    };
    reply_tokens = reply_tokens.min(longest);

    let (mut reserved, mut dead) = (Amount::default(), Vec::new());
    for (holder, (process, amount)) in account.reservations.iter().filter(|(holder, _)| *holder != member) {
        if intent.dead.contains(process) {
            dead.push(holder.clone());
        } else {
            reserved = reserved + *amount;
        }
    }
    if (spent + reserved + worst(reply_tokens)).fits(team_budget) {
        Decision::Go { reply_tokens, dead }
    } else {
        Decision::Queue
    }
}

fn describe(spent: Amount, budget: Budget) -> String {
    let usd = budget.usd.map(|limit| format!("{} of {limit}", Usd(spent.usd)));
    let tokens = budget.tokens.map(|limit| format!("{} of {limit} tokens", spent.tokens));
    format!("{} spent, and the next request might not fit", text::join(usd.into_iter().chain(tokens), ", "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::process::Pid;

    const BOB: Process = Process { pid: Pid(2), start_ticks: 2 };

    /// A dollar for each thousand tokens of the reply.
    fn worst(tokens: u64) -> Amount {
        Amount { usd: tokens as f64 / 1000.0, tokens }
    }

    fn dollars(usd: f64) -> Budget {
        Budget { usd: Some(Usd(usd)), tokens: None }
    }

    fn bob() -> Name {
        "bob".parse().unwrap()
    }

    fn spent(usd: f64) -> Account {
        let mut account = Account::default();
        account.spent.usd = usd;
        account
    }

    /// The lead asks for 8,000 tokens at time 100, under a team budget of ten dollars.
    fn decide_for_lead(
        account: &Account,
        own_budget: Option<(Budget, Amount)>,
        dead: &[Process],
    ) -> Decision {
        let intent = Intent {
            member: &Name::lead(),
            provider: "anthropic",
            reply_tokens: 8000,
            worst: &worst,
            own_budget,
            team_budget: dollars(10.0),
            dead,
        };
        decide(account, &intent, Timestamp(100.0))
    }

    fn go(reply_tokens: u64) -> Decision {
        Decision::Go { reply_tokens, dead: Vec::new() }
    }

    #[test]
    fn the_reply_is_halved_until_it_fits() {
        assert_eq!(decide_for_lead(&spent(2.0), None, &[]), go(8000));
        assert_eq!(decide_for_lead(&spent(2.5), None, &[]), go(4000));
        assert_eq!(decide_for_lead(&spent(9.0), None, &[]), go(1000));
    }

    #[test]
    fn a_budget_with_no_room_for_a_short_reply_is_exhausted() {
        let Decision::Exhausted { reason } = decide_for_lead(&spent(9.5), None, &[]) else {
            panic!("it fits")
        };
        assert!(reason.starts_with("the team's budget is reached ($9.50 of $10.00 spent"), "{reason}");
    }

    #[test]
    fn the_smaller_of_the_two_budgets_decides() {
        let own = |usd| Some((dollars(usd), worst(1000)));
        assert_eq!(decide_for_lead(&spent(1.0), own(3.0), &[]), go(2000));
        assert_eq!(decide_for_lead(&spent(9.0), own(3.0), &[]), go(1000));
        let Decision::Exhausted { reason } = decide_for_lead(&spent(1.0), own(1.5), &[]) else {
            panic!("it fits")
        };
        assert!(reason.starts_with("the budget of lead is reached"), "{reason}");
    }

    #[test]
    fn a_request_queues_behind_a_reservation_until_its_holder_is_dead() {
        let mut account = spent(0.0);
        account.reservations.insert(bob(), (BOB, worst(3000)));
        assert_eq!(decide_for_lead(&account, None, &[]), Decision::Queue);
        assert_eq!(
            decide_for_lead(&account, None, &[BOB]),
            Decision::Go { reply_tokens: 8000, dead: vec![bob()] }
        );
    }

    #[test]
    fn a_members_own_old_reservation_is_not_in_its_way() {
        let mut account = spent(0.0);
        account.reservations.insert(Name::lead(), (BOB, worst(8000)));
        assert_eq!(decide_for_lead(&account, None, &[]), go(8000));
    }

    #[test]
    fn a_pause_binds_its_own_provider_until_it_is_over() {
        let paused = |provider: &str, until| {
            let mut account = spent(0.0);
            account.pauses.insert(provider.into(), Timestamp(until));
            decide_for_lead(&account, None, &[])
        };
        assert_eq!(paused("anthropic", 101.0), Decision::Paused(Timestamp(101.0)));
        assert_eq!(paused("anthropic", 99.0), go(8000));
        assert_eq!(paused("openai", 101.0), go(8000));
    }
}
