//! The budget rule. A request reserves its worst case before it is sent, so that racing members
//! cannot overshoot.

use crate::config::{Budget, Name, TEAM_LEAD, Usd};
use crate::os::clock::Timestamp;
use crate::store::ledger::{Account, Amount};
use crate::text;

/// With less room than this for its reply, a request is not worth sending.
const LEAST_REPLY_TOKENS: u64 = 1000;

/// A request that a member would like to send.
pub struct Intent<'a> {
    pub member: &'a Name,
    /// The address and key that it goes to.
    pub account: &'a str,
    pub reply_tokens: u64,
    /// The most that it can cost with a reply of so many tokens.
    pub worst: &'a dyn Fn(u64) -> Amount,
    /// The member's own budget, and what it has spent.
    pub own_budget: Option<(Budget, Amount)>,
    pub team_budget: Budget,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    /// With this many tokens for the reply.
    Go {
        reply_tokens: u64,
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
    if let Some(pause) = account.pauses.get(intent.account).filter(|pause| pause.holds_at(now)) {
        return Decision::Paused(pause.until);
    }

    let halve = |tokens: &u64| Some(tokens / 2).filter(|half| *half >= LEAST_REPLY_TOKENS);
    let longest_reply = |spent: Amount, budget: Budget| {
        std::iter::successors(Some(intent.reply_tokens), halve)
            .find(|tokens| (spent + worst(*tokens)).fits(budget))
    };
    let mut reply_tokens = intent.reply_tokens;
    if let Some((budget, spent)) = intent.own_budget {
        let Some(longest) = longest_reply(spent, budget) else {
            let remedy = format!("Raise it in team.toml, or run `{TEAM_LEAD} cost --reset`");
            let reason = format!("the budget of {member} is reached ({}). {remedy}", describe(spent, budget));
            return Decision::Exhausted { reason };
        };
        reply_tokens = longest;
    }
    let spent = account.spent.amount();
    let Some(longest) = longest_reply(spent, team_budget) else {
        let remedy = format!("`{TEAM_LEAD} budget USD` raises it");
        let reason = format!("the team's budget is reached ({}). {remedy}", describe(spent, team_budget));
        return Decision::Exhausted { reason };
    };
    reply_tokens = reply_tokens.min(longest);

    let fits_beside = |spent: Amount, budget: Budget, counts: &dyn Fn(&Name) -> bool| {
        let held = account.in_flight.iter().filter(|held| counts(&held.member));
        held.fold(spent + worst(reply_tokens), |sum, held| sum + held.worst).fits(budget)
    };
    let fits_own = intent
        .own_budget
        .is_none_or(|(budget, spent)| fits_beside(spent, budget, &|holder| holder == member));
    if fits_own && fits_beside(spent, team_budget, &|_| true) {
        Decision::Go { reply_tokens }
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
    use crate::os::process::{Pid, Process};
    use crate::store::ledger::{LedgerRecord, Reservation};
    use crate::store::log::{Fold, Timed};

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
    fn decide_for_lead(account: &Account, own_budget: Option<(Budget, Amount)>) -> Decision {
        let intent = Intent {
            member: &Name::lead(),
            account: "ours",
            reply_tokens: 8000,
            worst: &worst,
            own_budget,
            team_budget: dollars(10.0),
        };
        decide(account, &intent, Timestamp(100.0))
    }

    fn go(reply_tokens: u64) -> Decision {
        Decision::Go { reply_tokens }
    }

    #[test]
    fn the_reply_is_halved_until_it_fits() {
        assert_eq!(decide_for_lead(&spent(2.0), None), go(8000));
        assert_eq!(decide_for_lead(&spent(2.5), None), go(4000));
        assert_eq!(decide_for_lead(&spent(9.0), None), go(1000));
    }

    #[test]
    fn a_budget_with_no_room_for_a_short_reply_is_exhausted() {
        let Decision::Exhausted { reason } = decide_for_lead(&spent(9.5), None) else { panic!("it fits") };
        assert!(reason.starts_with("the team's budget is reached ($9.50 of $10.00 spent"), "{reason}");
    }

    #[test]
    fn the_smaller_of_the_two_budgets_decides() {
        let own = |usd| Some((dollars(usd), worst(1000)));
        assert_eq!(decide_for_lead(&spent(1.0), own(3.0)), go(2000));
        assert_eq!(decide_for_lead(&spent(9.0), own(3.0)), go(1000));
        let Decision::Exhausted { reason } = decide_for_lead(&spent(1.0), own(1.5)) else {
            panic!("it fits")
        };
        assert!(reason.starts_with("the budget of lead is reached"), "{reason}");
    }

    #[test]
    fn a_request_queues_behind_a_reservation_and_then_has_what_that_leaves() {
        let mut account = spent(0.0);
        let held = Reservation {
            member: bob(),
            slot: 0,
            process: BOB,
            worst: worst(3000),
            input_tokens: 0,
            model: String::new(),
            task: None,
        };
        account.in_flight.push(held.clone());
        assert_eq!(decide_for_lead(&account, None), Decision::Queue);
        account.apply(&Timed { time: Timestamp(99.0), event: held.as_spent() }, 0);
        assert_eq!(decide_for_lead(&account, None), go(4000));
    }

    fn paused(key: &str, since: f64, until: f64) -> Account {
        let mut account = spent(0.0);
        let event = LedgerRecord::Paused { account: key.into(), until: Timestamp(until) };
        account.apply(&Timed { time: Timestamp(since), event }, 0);
        account
    }

    #[test]
    fn a_pause_binds_its_own_key_until_it_is_over() {
        assert_eq!(decide_for_lead(&paused("ours", 90.0, 101.0), None), Decision::Paused(Timestamp(101.0)));
        assert_eq!(decide_for_lead(&paused("ours", 90.0, 99.0), None), go(8000));
        assert_eq!(decide_for_lead(&paused("another", 90.0, 101.0), None), go(8000));
    }

    #[test]
    fn a_clock_that_is_set_back_brings_no_pause_back() {
        assert_eq!(decide_for_lead(&paused("ours", 5000.0, 5010.0), None), go(8000));
        let mut account = paused("ours", 90.0, 110.0);
        account.apply(&Timed { time: Timestamp(111.0), event: LedgerRecord::Limited { usd: None } }, 0);
        assert_eq!(decide_for_lead(&account, None), go(8000));
    }
}
